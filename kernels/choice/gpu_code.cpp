#include "kernels/choice/gpu_code.h"

#include <fmt/format.h>

#include <algorithm>

namespace quaver {
namespace {

std::string dotted(int capability) { return fmt::format("{}.{}", capability / 10, capability % 10); }

}  // namespace

// Machine code also runs on the later cards of its own generation.
bool GpuCode::runs_on(int capability) const {
  return (ptx && capability >= 89) || std::ranges::any_of(machine_code, [&](int built) {
           return built / 10 == capability / 10 && built <= capability;
         });
}

std::string GpuCode::describe() const {
  std::string text;
  for (const int built : machine_code) text += (text.empty() ? "" : ", ") + dotted(built);
  return ptx ? text + " and later cards" : text;
}

std::optional<std::string> gpu_obstacle(const FoundGpu& gpu, const GpuCode& code, const GpuModel* imitated) {
  if (gpu.capability < Card::kOldest) {
    return fmt::format("the {} has compute capability {}, and Quaver needs {} or later", gpu.name,
                       dotted(gpu.capability), dotted(Card::kOldest));
  }
  if (!code.runs_on(gpu.capability)) {
    return fmt::format(
        "the {} has compute capability {}, and this build has code for {}: build with -DQUAVER_GPUS={}",
        gpu.name, dotted(gpu.capability), code.describe(), gpu.capability);
  }
  if (imitated == nullptr) return std::nullopt;
  const Card own{gpu.capability};
  const Card& wanted = imitated->card;
  if (wanted.shared_bytes() > own.shared_bytes() || (wanted.has_fp8() && !own.has_fp8()) ||
      (wanted.sm90() && !rules_of(gpu, code).sm90()))
    return fmt::format("the {} lacks some of what {} has, which QUAVER_AS_GPU asks for", gpu.name,
                       imitated->title);
  return std::nullopt;
}

Card rules_of(const FoundGpu& gpu, const GpuCode& code, const GpuModel* imitated) {
  if (imitated != nullptr) return imitated->card;
  const Card own{gpu.capability};
  return code.hopper_kernels ? own : own.portable();
}

}  // namespace quaver
