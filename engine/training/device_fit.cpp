#include "engine/training/device_fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "kernels/choice/gpu_models.h"
#include "kernels/devices/devices.h"
#include "kernels/devices/gpu_signs.h"

namespace quaver {

bool uses_gpu(DeviceChoice choice, int local_rank) {
  if (choice == DeviceChoice::cpu) return false;
  const std::optional<std::string> obstacle = cuda_unavailable(local_rank);
  if (!obstacle) return true;
  if (choice == DeviceChoice::cuda) throw InputError("run.device is cuda, but {}", *obstacle);
  if (const std::optional<std::string> sign = sign_of_gpu()) {
    throw InputError("{}, but {}. `quaver doctor` says what to do, and run.device=cpu takes the CPU", *sign,
                     *obstacle);
  }
  static bool said = false;
  if (!std::exchange(said, true)) log::info("Using the CPU: {}.", *obstacle);
  return false;
}

DeviceOptions device_options(const Config& config, bool gpu, const Card& card) {
  return {.deterministic = config.run.deterministic && gpu,
          .graphs = config.run.cuda_graph,
          .cpu = !gpu,
          .portable = config.run.kernels == KernelSet::portable,
          .card = card};
}

Config fit_to_card(Config config, const Card& card) {
  const Card rules = config.run.kernels == KernelSet::portable ? card.portable() : card;
  if (config.fp8.enabled && !rules.has_fp8()) {
    static bool said = false;
    if (!std::exchange(said, true)) {
      log::warn("a GPU of compute capability {}.{} has no FP8, so fp8.enabled acts as false: GEMMs run in {}",
                rules.capability / 10, rules.capability % 10, name_of(config.precision.dtype));
      if (config.model.lora.fp8_base) log::warn("so does lora.fp8_base: the GPU holds the wide base");
    }
    config.fp8.enabled = config.model.lora.fp8_base = false;
    config.card_lacks_fp8 = true;
  }
  if (config.fp8.enabled && config.fp8.scaling == Scaling::blockwise && !rules.has_block_scales()) {
    throw InputError("fp8.recipe is blockwise, which only {}: use fp8.recipe=current",
                     rules.held_back ? "Hopper's own kernels run, and they are off" : "a Hopper GPU runs");
  }
  return config;
}

Config fit_to_device(Config config, const World& world) {
  const bool gpu = uses_gpu(config.run.device, world.local_rank());
  const GpuModel* imitated = imitated_gpu();
  const Card card = gpu ? card_of_gpu(world.local_rank()) : imitated != nullptr ? imitated->card : kHopper;
  const std::vector<int> capabilities = world.gather(gpu ? card.capability : 0, "the other ranks to start");
  const auto [least, most] = std::ranges::minmax(capabilities);
  if (least == 0 && most > 0)
    throw InputError("only some of the ranks have a usable GPU; run.device=cuda names the obstacle");
  if (least != most) {
    throw InputError(
        "the ranks' GPUs have compute capabilities from {}.{} to {}.{}: pick one kind with "
        "CUDA_VISIBLE_DEVICES",
        least / 10, least % 10, most / 10, most % 10);
  }
  return fit_to_card(std::move(config), card);
}

}  // namespace quaver
