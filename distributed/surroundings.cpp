#include "distributed/surroundings.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

namespace quaver {
namespace {

int count_cores(const cpu_set_t& processors) {
  std::set<std::string> cores;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (!CPU_ISSET(processor, &processors)) continue;
    std::string siblings = std::to_string(processor);
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", processor)) >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

bool share_processors(const Surroundings& one, const Surroundings& other) {
  cpu_set_t both;
  CPU_AND(&both, &one.processors, &other.processors);
  return one.host == other.host && CPU_COUNT(&both) > 0;
}

std::optional<std::string> too_few_cores(const std::vector<Surroundings>& ranks) {
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const Surroundings& own = ranks[rank];
    const auto sharers =
        std::ranges::count_if(ranks, [&](const Surroundings& other) { return share_processors(own, other); });
    if (own.cores >= 2 * sharers) continue;
    return fmt::format(
        "rank {}, on {}, {}, and NCCL's threads need a second for each rank: use mpirun --bind-to none, or "
        "srun "
        "--cpus-per-task",
        rank, own.host,
        sharers > 1 ? fmt::format("is one of {} on {} core{}", sharers, own.cores, own.cores == 1 ? "" : "s")
                    : "has one core");
  }
  return {};
}

std::optional<std::string> hidden_gpus(const std::vector<Surroundings>& ranks) {
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const Surroundings& own = ranks[rank];
    if (!own.sees_only_its_gpu || std::ranges::count(ranks, own.host, &Surroundings::host) == 1) continue;
    return fmt::format(
        "rank {}, on {}, sees only its own GPU, so NCCL may not reach its neighbours: ask Slurm for "
        "--gpus-per-node "
        "instead of --gpus-per-task, or add --gres-flags=allow-task-sharing",
        rank, own.host);
  }
  return {};
}

std::optional<std::string> differing(const std::vector<Surroundings>& ranks, const std::string& name) {
  const auto value_on = [&](const Surroundings& rank) {
    const auto setting = rank.settings.find(name);
    return setting != rank.settings.end() ? fmt::format("\"{}\"", setting->second) : "not set";
  };
  const auto odd = std::ranges::find_if(
      ranks, [&](const Surroundings& rank) { return value_on(rank) != value_on(ranks[0]); });
  if (odd == ranks.end()) return {};
  return fmt::format("{} is {} for rank 0, on {}, and {} for rank {}, on {}{}", name, value_on(ranks[0]),
                     ranks[0].host, value_on(*odd), odd - ranks.begin(), odd->host,
                     name.starts_with("NCCL_")
                         ? fmt::format(": mpirun passes it to other hosts only with -x {}", name)
                         : "");
}

}  // namespace

Surroundings own_surroundings() {
  Surroundings own{.host = host_name()};
  sched_getaffinity(0, sizeof own.processors, &own.processors);
  own.cores = count_cores(own.processors);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::size_t equals = text.find('=');
    if (text.starts_with("NCCL_")) own.settings[text.substr(0, equals)] = text.substr(equals + 1);
  }
  return own;
}

std::vector<Surroundings> gather_surroundings(const World& world, const Surroundings& own) {
  constexpr const char* kAwaited = "the ranks to compare their settings";
  std::string settings;
  for (const auto& [name, value] : own.settings)
    settings.append(name).append(1, '\0').append(value).append(1, '\0');
  const std::vector<std::string> hosts = world.gather_text(own.host, kAwaited);
  const std::vector<std::string> all_settings = world.gather_text(settings, kAwaited);
  struct Plain {
    cpu_set_t processors;
    int cores;
    bool sees_only_its_gpu;
  };
  std::vector<Surroundings> all;
  for (const Plain& plain : world.gather(Plain{own.processors, own.cores, own.sees_only_its_gpu}, kAwaited)) {
    std::istringstream words(all_settings[all.size()]);
    all.push_back({hosts[all.size()], plain.processors, plain.cores, plain.sees_only_its_gpu});
    for (std::string name; std::getline(words, name, '\0');)
      std::getline(words, all.back().settings[name], '\0');
  }
  return all;
}

std::vector<std::string> launch_warnings(const std::vector<Surroundings>& by_rank) {
  std::set<std::string> names;
  for (const Surroundings& rank : by_rank) {
    for (const auto& [name, value] : rank.settings) names.insert(name);
  }
  std::vector<std::string> warnings;
  const auto add = [&](const std::optional<std::string>& warning) {
    if (warning) warnings.push_back(*warning);
  };
  add(too_few_cores(by_rank));
  add(hidden_gpus(by_rank));
  for (const std::string& name : names) add(differing(by_rank, name));
  return warnings;
}

}  // namespace quaver
