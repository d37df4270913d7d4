#include <cudaTypedefs.h>

#include "kernels/cuda/sm90/hopper.cuh"

namespace quaver::cuda {
namespace {

// With two dimensions, `count` is 1.
CUtensorMap describe(const Tensor& tensor, int dimensions, int64_t count, int box_rows) {
  // Looked up at run time, so that the program starts where there is no driver.
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
          "cudaGetDriverEntryPoint");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const int64_t width = size_of(tensor.dtype);
  const auto rows = static_cast<cuuint64_t>(tensor.rows / count);
  const auto pitch = static_cast<cuuint64_t>(tensor.stride * width);
  const cuuint64_t shape[] = {static_cast<cuuint64_t>(tensor.cols), rows, static_cast<cuuint64_t>(count)};
  const cuuint64_t stride[] = {pitch, rows * pitch};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(kSwizzleBytes / width), static_cast<cuuint32_t>(box_rows),
                            1};
  const cuuint32_t steps[] = {1, 1, 1};
  // Only sums depend on more of the type than its width, and they are in BF16.
  const CUtensorMapDataType type =
      width == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  CUtensorMap map;
  const CUresult result = encode(&map, type, dimensions, tensor.data, shape, stride, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  check(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue, "cuTensorMapEncodeTiled");
  return map;
}

}  // namespace

CUtensorMap tensor_map(const Tensor& tensor, int box_rows) { return describe(tensor, 2, 1, box_rows); }

CUtensorMap stack_map(const Tensor& stack, int64_t count, int box_rows) {
  return describe(stack, 3, count, box_rows);
}

}  // namespace quaver::cuda
