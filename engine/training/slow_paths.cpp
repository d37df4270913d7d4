#include "engine/training/slow_paths.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/training/device_fit.h"
#include "engine/training/learner.h"
#include "kernels/devices/devices.h"

namespace quaver {

std::vector<SlowPath> find_slow_paths(const Config& config, const BatchLayout& layout, int64_t micro_batch,
                                      const World& world, const Card& card) {
  Learner dry(config, layout, Purpose::train, micro_batch,
              make_dry_device(device_options(config, true, card)), world.projection());
  dry.skip_calibration();
  Device& device = dry.device();
  return device.slow_paths([&] {
    if (device.options().card.held_back)
      device.note_slow_path({"step", "portable", "run.kernels is portable, or the build has no sm_90a code"});
    if (config.card_lacks_fp8) device.note_slow_path({"linear layers", "wide_gemm", "the card has no FP8"});
    dry.train(blank_batch(layout, micro_batch));
  });
}

std::vector<std::string> describe_slow_paths(const std::vector<SlowPath>& paths) {
  constexpr std::size_t kShown = 3;
  std::vector<std::string> lines;
  for (auto path = paths.begin(); path != paths.end(); ++path) {
    const auto is_alike = [&](const SlowPath& other) {
      return other.because == path->because && other.kernel == path->kernel;
    };
    if (std::any_of(paths.begin(), path, is_alike)) continue;
    std::vector<std::string> ops;
    for (const SlowPath& other : paths) {
      if (is_alike(other)) ops.push_back(other.op);
    }
    const std::string more = ops.size() > kShown ? fmt::format(" and {} more", ops.size() - kShown) : "";
    ops.resize(std::min(ops.size(), kShown));
    lines.push_back(
        fmt::format("{}, so {} runs {}{}", path->because, path->kernel, fmt::join(ops, ", "), more));
  }
  return lines;
}

}  // namespace quaver
