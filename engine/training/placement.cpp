#include "engine/training/placement.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "kernels/devices/devices.h"

namespace quaver {
namespace {

bool uses_gpu(DeviceChoice choice) {
  if (choice == DeviceChoice::cpu) return false;
  const std::optional<std::string> obstacle = cuda_unavailable();
  if (!obstacle) return true;
  if (choice == DeviceChoice::cuda) throw InputError("run.device is cuda, but {}", *obstacle);
  static bool said = false;
  if (!std::exchange(said, true)) log::info("Using the CPU: {}.", *obstacle);
  return false;
}

void name_unaligned_linears(const std::vector<std::string>& names) {
  if (names.empty()) return;
  constexpr std::size_t kShown = 4;
  const std::span shown = std::span(names).first(std::min(kShown, names.size()));
  log::warn("FP8 needs widths that are multiples of 16, so {} linear layers stay in 16 bits or more: {}{}",
            names.size(), fmt::join(shown, ", "), names.size() > kShown ? ", ..." : "");
}

}  // namespace

std::unique_ptr<Device> open_device(DeviceChoice choice, const DeviceOptions& options) {
  return uses_gpu(choice) ? make_cuda_device(options) : make_cpu_device();
}

PlacedLearner place_learner(const Config& config, const BatchLayout& layout, Purpose purpose) {
  std::unique_ptr<Device> device = open_device(
      config.run.device, {.deterministic = config.run.deterministic, .graphs = config.run.cuda_graph});
  const MemoryLimit limit = memory_limit_of(*device, uses_gpu(config.run.device));
  const MemoryPlan plan = plan_memory(config, layout, purpose, limit);
  if (plan.peak_bytes() > limit.bytes) {
    throw InputError("not enough memory: {}", explain_shortage(config, layout, purpose, limit, plan));
  }
  device->reserve(plan.arena_bytes());
  auto learner = std::make_unique<Learner>(config, layout, purpose, plan.micro_batch, std::move(device));
  name_unaligned_linears(learner->model().unaligned_linears());
  return {std::move(learner), plan};
}

}  // namespace quaver
