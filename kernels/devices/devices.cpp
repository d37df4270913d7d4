#include "kernels/devices/devices.h"

#include "core/error.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/devices/dry_device.h"
#include "kernels/devices/gpu_signs.h"
#ifdef QUAVER_HAS_CUDA
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/survey.h"
#endif

namespace quaver {

std::unique_ptr<Device> make_dry_device(const DeviceOptions& options) {
  return std::make_unique<DryDevice>(options);
}
std::unique_ptr<Device> make_cpu_device(const Card& card) { return std::make_unique<cpu::CpuDevice>(card); }

#ifdef QUAVER_HAS_CUDA
GpuSurvey survey_gpus(bool with_libraries) { return cuda::survey(with_libraries); }
std::unique_ptr<Device> make_cuda_device(const DeviceOptions& options) { return cuda::make_device(options); }
#else
GpuSurvey survey_gpus(bool /*with_libraries*/) { return {}; }
std::unique_ptr<Device> make_cuda_device(const DeviceOptions& /*options*/) {
  throw Error("this build has no CUDA backend");
}
#endif

std::optional<std::string> cuda_unavailable(int local_rank) {
  return survey_obstacle(survey_gpus(), local_rank, imitated_gpu());
}

Card card_of_gpu(int local_rank) {
  const GpuSurvey survey = survey_gpus();
  if (!survey.code || survey.gpus.empty()) throw Error("there is no GPU to ask for its rules");
  return rules_of(survey.gpus[local_rank % survey.gpus.size()], *survey.code, imitated_gpu());
}

}  // namespace quaver
