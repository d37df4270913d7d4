#include "engine/training/verification.h"

#include <algorithm>
#include <numeric>

namespace quaver {
namespace {

constexpr const char* kVerifying = "the ranks to verify a checkpoint";

// The names of the files that their ranks found intact. The first rank gives the manifest.
std::set<std::string> verify_dealt(const World& world, const std::filesystem::path& folder,
                                   const std::string& manifest) {
  const std::vector<Manifest::File> files =
      parse_manifest(world.broadcast(manifest, kVerifying), (folder / kManifestName).string()).files;
  const std::vector<int> verifiers = deal_files(files, world.size());
  std::string verdicts;  // a letter for each of this rank's files
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (verifiers[i] == world.rank()) verdicts += is_intact_file(folder, files[i]) ? 'y' : 'n';
  }
  const std::vector<std::string> all = world.gather_text(verdicts, kVerifying);
  std::vector<std::size_t> read(world.size());
  std::set<std::string> intact;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (all[verifiers[i]][read[verifiers[i]]++] == 'y') intact.insert(files[i].name);
  }
  return intact;
}

}  // namespace

std::vector<int> deal_files(const std::vector<Manifest::File>& files, int ranks) {
  std::vector<std::size_t> order(files.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return files[i].bytes; });
  std::vector<int> verifiers(files.size());
  std::vector<double> loads(ranks);  // a damaged manifest's sizes could overflow integers
  for (const std::size_t i : order) {
    const auto least = std::ranges::min_element(loads);
    *least += static_cast<double>(files[i].bytes);
    verifiers[i] = static_cast<int>(least - loads.begin());
  }
  return verifiers;
}

// The first rank names each folder that it tries, and then none.
std::optional<Checkpoint> find_checkpoint_together(const World& world, const std::filesystem::path& folder,
                                                   const Repair& repair) {
  if (world.size() == 1) return newest_checkpoint(folder, repair);
  constexpr const char* kAwaited = "the first rank to find the checkpoint";
  if (!world.leads()) {
    for (std::string tried; !(tried = world.broadcast({}, kAwaited)).empty();) verify_dealt(world, tried, {});
    return std::nullopt;
  }
  std::optional<Checkpoint> newest =
      newest_checkpoint(folder, repair, [&](const std::filesystem::path& tried, const Manifest& manifest) {
        return verify_dealt(world, world.broadcast(tried, kAwaited), format_manifest(manifest));
      });
  world.broadcast({}, kAwaited);
  return newest;
}

}  // namespace quaver
