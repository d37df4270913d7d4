#include "engine/training/layout_advice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/units.h"
#include "engine/config/checks.h"
#include "engine/training/placement.h"

namespace quaver {
namespace {

struct Savings {
  int64_t tensor;
  int zero;
  Recompute recompute;

  // Roughly the percent that they add to a simulated step of Llama 3 70B. It serves only to order them. A
  // split among more than two leaves a ring over hosts so few ports that it cannot hide a pass's gradients.
  double cost(bool over_hosts) const {
    constexpr std::array<double, 4> kByZero = {0, 0, 3, 5};
    const double recomputing = recompute == Recompute::full ? 21 : recompute == Recompute::selective ? 12 : 0;
    const double waiting = over_hosts && zero >= 2 && tensor > 2 ? 9 : 0;
    return 8.5 * std::log2(tensor) + kByZero[zero] + recomputing + waiting;
  }
};

// The cheapest first. A split stays within a host.
std::vector<Savings> possible_savings(const Config& config, const World& world) {
  const int64_t host = config.parallel.ranks_per_host.value_or(world.host_size());
  std::vector<Savings> all;
  for (int64_t tensor = 1; tensor <= std::min(host, config.model.layer.kv_heads); ++tensor) {
    if (host % tensor != 0 || world.size() % tensor != 0) continue;
    for (int zero = 1; zero <= (world.size() > tensor ? 3 : 1); ++zero) {
      for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full})
        all.push_back({tensor, zero, recompute});
    }
  }
  std::ranges::stable_sort(all, {},
                           [&](const Savings& savings) { return savings.cost(world.size() > host); });
  return all;
}

// Nothing if the model cannot be split so, or the ranks cannot share its batch or its gradients.
std::optional<Config> with_savings(Config config, const Savings& savings, int ranks, bool all_layers) {
  config.parallel.tensor = savings.tensor;
  if (ranks > savings.tensor) config.parallel.zero = savings.zero;
  config.train.recompute = savings.recompute;
  if (savings.recompute != Recompute::none && all_layers) config.train.recompute_layers.reset();
  config.train.micro_batch = 1;
  if (savings.tensor > 1 && !config::split_obstacle(config, savings.tensor).empty()) return {};
  try {
    return fit_to_ranks(config, ranks);
  } catch (const InputError&) {
    return {};
  }
}

std::optional<Config> cheapest_that_fits(const Config& config, const BatchLayout& layout,
                                         const MemoryLimit& limit, const World& world) {
  const auto fitting = [&](const Savings& savings) {
    // The config's own choice of layers stays, if it is enough.
    for (const bool all_layers : {false, true}) {
      if (!all_layers && (!config.train.recompute_layers || savings.recompute != config.train.recompute))
        continue;
      std::optional<Config> tried = with_savings(config, savings, world.size(), all_layers);
      if (tried && fits_in_memory(*tried, layout, Purpose::train, limit, world)) return tried;
    }
    return std::optional<Config>();
  };
  const std::vector<Savings> all = possible_savings(config, world);
  if (std::optional<Config> plain = fitting(all.front())) return plain;
  std::map<int64_t, bool> has_hope;  // by split: whether its most frugal layout fits
  for (const Savings& savings : std::span(all).subspan(1)) {
    if (!has_hope.contains(savings.tensor))
      has_hope[savings.tensor] = fitting({savings.tensor, 3, Recompute::full}).has_value();
    if (std::optional<Config> found = has_hope[savings.tensor] ? fitting(savings) : std::nullopt)
      return found;
  }
  return {};
}

Layout at_largest_micro_batch(const Config& given, Config config, const BatchLayout& layout, Purpose purpose,
                              const MemoryLimit& limit, const World& world) {
  config.train.micro_batch.reset();
  const MemoryPlan plan = plan_memory(config, layout, purpose, limit, world);
  config.train.micro_batch = plan.micro_batch;
  std::vector<std::string> settings = {fmt::format("train.micro_batch={}", plan.micro_batch)};
  if (config.train.recompute != given.train.recompute)
    settings.push_back(fmt::format("train.recompute={}", name_of(config.train.recompute)));
  if (config.train.recompute_layers != given.train.recompute_layers)
    settings.emplace_back("train.recompute_layers=all");
  if (config.optimizer.level != given.optimizer.level)
    settings.push_back(fmt::format("optimizer.level=O{}", static_cast<int>(config.optimizer.level)));
  if (config.parallel.zero != given.parallel.zero)
    settings.push_back(fmt::format("parallel.zero={}", config.parallel.zero));
  if (config.parallel.tensor != given.parallel.tensor)
    settings.push_back(fmt::format("parallel.tensor={}", config.parallel.tensor));
  return {std::move(config), plan, std::move(settings)};
}

}  // namespace

std::string_view name_of(Recompute recompute) {
  return recompute == Recompute::none ? "none" : recompute == Recompute::selective ? "selective" : "full";
}

std::optional<Layout> recommend_layout(const Config& given, const BatchLayout& layout,
                                       const MemoryLimit& limit, const World& world) {
  MemoryLimit unmeasured = limit;  // another layout has other communicators
  unmeasured.nccl_bytes.reset();
  Config config = given;
  for (auto level = static_cast<int>(given.optimizer.level); level <= static_cast<int>(OptimizerLevel::o3);
       ++level) {
    config.optimizer.level = static_cast<OptimizerLevel>(level);
    if (const std::optional<Config> found = cheapest_that_fits(config, layout, unmeasured, world))
      return at_largest_micro_batch(given, *found, layout, Purpose::train, unmeasured, world);
  }
  return {};
}

std::string explain_shortage(const Config& config, const BatchLayout& layout, Purpose purpose,
                             const MemoryLimit& limit, const MemoryPlan& plan, const World& world) {
  const std::string shortage = fmt::format("at micro-batch {} this needs {} ({}), and {} has {}",
                                           plan.micro_batch, format_bytes(plan.peak_bytes()),
                                           describe_parts(plan), limit.device, format_bytes(limit.bytes));
  std::optional<Layout> advice;
  if (plan.micro_batch > 1) advice = at_largest_micro_batch(config, config, layout, purpose, limit, world);
  if (!advice || advice->plan.peak_bytes() > limit.bytes)
    advice = purpose == Purpose::train ? recommend_layout(config, layout, limit, world) : std::nullopt;
  if (advice) {
    return fmt::format("{}. It would fit in {} with --set {}", shortage,
                       format_bytes(advice->plan.peak_bytes()), fmt::join(advice->settings, " --set "));
  }
  if (purpose != Purpose::train) return shortage + ". Even train.micro_batch=1 does not fit";
  const LoraSpec& lora = config.model.lora;
  const char* remedy = lora.rank == 0 ? "freeze part of it with model.freeze, "
                       : config.fp8.enabled && !lora.fp8_base
                           ? "hold its base in FP8 alone with lora.fp8_base, "
                           : "";
  return fmt::format(
      "{}. Even train.micro_batch=1 with train.recompute=full does not fit, at any optimizer level{}: make "
      "the model smaller, {}or use more GPUs",
      shortage, world.size() > 1 ? ", ZeRO level or split" : "", remedy);
}

}  // namespace quaver
