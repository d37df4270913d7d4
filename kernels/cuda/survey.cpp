#include "kernels/cuda/survey.h"

#include <cublasLt.h>
#include <cudnn.h>

#include "kernels/cuda/runtime.h"

namespace quaver::cuda {
namespace {

GpuSurvey ask_driver() {
  GpuSurvey found{.code = GpuCode{{QUAVER_MACHINE_CODE}, QUAVER_HAS_PTX != 0, QUAVER_HAS_SM90A != 0},
                  .runtime = CUDART_VERSION};
  if (cudaDriverGetVersion(&found.driver) != cudaSuccess || found.driver == 0) return found;
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  for (int index = 0; status == cudaSuccess && index < count; ++index) {
    cudaDeviceProp gpu{};
    status = cudaGetDeviceProperties(&gpu, index);
    found.gpus.push_back({gpu.name, 10 * gpu.major + gpu.minor, gpu.multiProcessorCount,
                          static_cast<int64_t>(gpu.totalGlobalMem)});
  }
  if (status == cudaSuccess) return found;
  cudaGetLastError();
  found.gpus.clear();
  found.error = cudaGetErrorString(status);
  return found;
}

}  // namespace

GpuSurvey survey(bool with_libraries) {
  static const GpuSurvey kAsked = ask_driver();
  GpuSurvey found = kAsked;
  if (!with_libraries) return found;
  found.cublas = static_cast<int>(cublasLtGetVersion());
  found.cudnn = static_cast<int>(cudnnGetVersion());
  return found;
}

}  // namespace quaver::cuda
