#include <cudaTypedefs.h>

#include "kernels/cuda/sm90/hopper.cuh"

namespace quaver::cuda {
namespace {

// One of the dimensions after that of the columns.
struct Dimension {
  int64_t count;
  int64_t rows_apart;
  int box;
};

CUtensorMap describe(const Tensor& tensor, std::initializer_list<Dimension> outer) {
  // Looked up at run time, so that the program starts where there is no driver.
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
          "cudaGetDriverEntryPoint");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const int64_t width = size_of(tensor.dtype);
  cuuint64_t shape[3] = {static_cast<cuuint64_t>(tensor.cols)};
  cuuint64_t stride[2] = {};
  cuuint32_t box[3] = {static_cast<cuuint32_t>(kSwizzleBytes / width)};
  int dimensions = 1;
  for (const Dimension& dimension : outer) {
    stride[dimensions - 1] = dimension.rows_apart * tensor.stride * width;
    shape[dimensions] = dimension.count;
    box[dimensions++] = dimension.box;
  }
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

CUtensorMap tensor_map(const Tensor& tensor, int box_rows) {
  return describe(tensor, {{tensor.rows, 1, box_rows}});
}

CUtensorMap stack_map(const Tensor& stack, int64_t count, int box_rows) {
  return describe(stack, {{stack.rows / count, 1, box_rows}, {count, stack.rows / count, 1}});
}

CUtensorMap columns_map(const Tensor& columns) {
  if (!columns) return {};
  return describe(columns, {{columns.rows / kRun, kRun, kRun}, {kRun, 1, kRun}});
}

}  // namespace quaver::cuda
