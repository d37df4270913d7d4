#include "kernels/choice/gpu_survey.h"

#include <fmt/format.h>

namespace quaver {

std::optional<std::string> survey_obstacle(const GpuSurvey& survey, int local_rank,
                                           const GpuModel* imitated) {
  if (!survey.code) return "this build has no CUDA backend";
  if (survey.driver == 0) return "there is no NVIDIA driver";
  // A driver serves every CUDA of its own major version.
  if (survey.driver / 1000 < survey.runtime / 1000) {
    return fmt::format("the driver supports CUDA up to {}.{}, and this build has CUDA {}",
                       survey.driver / 1000, survey.driver % 1000 / 10, survey.runtime / 1000);
  }
  if (survey.gpus.empty()) return fmt::format("no GPU is usable ({})", survey.error);
  return gpu_obstacle(survey.gpus[local_rank % survey.gpus.size()], *survey.code, imitated);
}

}  // namespace quaver
