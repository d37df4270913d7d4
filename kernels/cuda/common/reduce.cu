#include "kernels/cuda/common/reduce.cuh"

namespace quaver::cuda {
namespace {

// A block takes 32 columns of one total, and each of its warps every 32nd row.
__global__ void add_partial_sums_kernel(const __grid_constant__ PartialSums sums) {
  __shared__ float warp_sums[kWarp][kWarp + 1];
  float* total = sums.totals[blockIdx.y];
  if (total == nullptr) return;
  const int first_col = blockIdx.x * kWarp;
  const float* partials =
      sums.partials + int64_t{blockIdx.y} * sums.count * sums.cols + first_col + threadIdx.x;
  float sum = 0;
  if (first_col + threadIdx.x < sums.cols) {
#pragma unroll 8
    for (int row = threadIdx.y; row < sums.count; row += kWarp) sum += partials[int64_t{row} * sums.cols];
  }
  warp_sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  sum = warp_sum(warp_sums[threadIdx.x][threadIdx.y]);
  if (threadIdx.x == 0 && first_col + threadIdx.y < sums.cols) total[first_col + threadIdx.y] += sum;
}

}  // namespace

void add_partial_sums(const Launch& launch, const PartialSums& sums) {
  unsigned totals = 3;
  while (totals > 0 && sums.totals[totals - 1] == nullptr) --totals;
  if (totals == 0) return;
  add_partial_sums_kernel<<<dim3(blocks_for(sums.cols, kWarp), totals), dim3(kWarp, kWarp), 0,
                            launch.stream>>>(sums);
}

}  // namespace quaver::cuda
