#include <cudaTypedefs.h>

#include "kernels/cuda/sm90/hopper.cuh"

namespace quaver::cuda {

CUtensorMap tensor_map(const Tensor& tensor, int box_rows) {
  // Looked up at run time, so that the program starts where there is no driver.
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
          "cudaGetDriverEntryPoint");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const int64_t width = size_of(tensor.dtype);
  const cuuint64_t shape[] = {static_cast<cuuint64_t>(tensor.cols), static_cast<cuuint64_t>(tensor.rows)};
  const cuuint64_t stride[] = {static_cast<cuuint64_t>(tensor.stride * width)};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(kSwizzleBytes / width),
                            static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  const CUtensorMapDataType type =
      width == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  CUtensorMap map;
  const CUresult result = encode(&map, type, 2, tensor.data, shape, stride, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  check(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue, "cuTensorMapEncodeTiled");
  return map;
}

}  // namespace quaver::cuda
