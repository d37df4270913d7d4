#include "kernels/cuda/common/access.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr int kSide = 32;  // of a block's tile, and of its step along the reduced dimension
constexpr int kRowsEach = 4;

struct PlainInput {
  View data;
  bool transposed;
  int height;

  // tile[i][k] = the matrix's element (first + i, depth + k), or zero outside it.
  __device__ void stage(float (&tile)[kSide][kSide + 1], int64_t matrix, int first, int depth,
                        int reduced) const {
    for (int slow = threadIdx.y; slow < kSide; slow += blockDim.y) {
      const int i = transposed ? threadIdx.x : slow;
      const int k = transposed ? slow : threadIdx.x;
      tile[i][k] = first + i >= height || depth + k >= reduced ? 0
                   : transposed ? data.get(matrix * reduced + depth + k, first + i)
                                : data.get(matrix * height + first + i, depth + k);
    }
  }
};

struct PlainGemms {
  PlainInput a, b;
  View out, addend;
  int reduced;
  bool symmetric;
  float alpha, beta, diagonal;
};

__global__ void plain_gemms_kernel(const __grid_constant__ PlainGemms op) {
  __shared__ float a[kSide][kSide + 1];
  __shared__ float b[kSide][kSide + 1];
  if (op.symmetric && blockIdx.x > blockIdx.y) return;
  const int64_t matrix = blockIdx.z;
  const int first_row = blockIdx.y * kSide;
  const int first_col = blockIdx.x * kSide;
  float sums[kRowsEach] = {};
  for (int depth = 0; depth < op.reduced; depth += kSide) {
    op.a.stage(a, matrix, first_row, depth, op.reduced);
    op.b.stage(b, matrix, first_col, depth, op.reduced);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kSide; ++k) {
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) sums[i] += a[threadIdx.y * kRowsEach + i][k] * b[threadIdx.x][k];
    }
    __syncthreads();
  }
  const int64_t top = matrix * op.a.height;
  const int col = first_col + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const int row = first_row + threadIdx.y * kRowsEach + i;
    if (row >= op.a.height || col >= op.b.height || (op.symmetric && col > row)) continue;
    const float value = op.alpha * sums[i] + (op.addend ? op.beta * op.addend.get(top + row, col) : 0) +
                        (row == col ? op.diagonal : 0);
    op.out.set(top + row, col, value);
    if (op.symmetric) op.out.set(top + col, row, value);
  }
}

// A block takes a tile on or below the diagonal, and so reads nothing that another writes.
__global__ void finish_kernel(View out, int rows, bool symmetric, float diagonal) {
  __shared__ float tile[kSide][kSide + 1];
  if (blockIdx.x > blockIdx.y) return;
  const int64_t top = int64_t{blockIdx.z} * rows;
  const int first_row = blockIdx.y * kSide;
  const int first_col = blockIdx.x * kSide;
  for (int i = threadIdx.y; i < kSide; i += blockDim.y) {
    const int row = first_row + i;
    const int col = first_col + threadIdx.x;
    if (row >= rows || col >= out.cols) continue;
    tile[i][threadIdx.x] = out.get(top + row, col);
    if (row == col) out.set(top + row, col, tile[i][threadIdx.x] + diagonal);
  }
  __syncthreads();
  for (int i = threadIdx.y; symmetric && i < kSide; i += blockDim.y) {
    const int row = first_col + i;
    const int col = first_row + threadIdx.x;
    if (row < col && col < rows) out.set(top + row, col, tile[threadIdx.x][i]);
  }
}

}  // namespace

void finish_stacked_gemms(const Launch& launch, const StackedGemm& op) {
  if (!op.symmetric && op.diagonal == 0) return;
  const int64_t rows = op.out.rows / op.count;
  const dim3 grid(blocks_for(op.out.cols, kSide), blocks_for(rows, kSide), static_cast<unsigned>(op.count));
  finish_kernel<<<grid, dim3(kSide, kSide / kRowsEach), 0, launch.stream>>>(op.out, static_cast<int>(rows),
                                                                            op.symmetric, op.diagonal);
}

void run_plain_gemms(const Launch& launch, const StackedGemm& op) {
  const auto input = [](const StackedInput& side, int64_t height) {
    return PlainInput{side.data, side.stacking == Stacking::transposed, static_cast<int>(height)};
  };
  const int64_t rows = op.out.rows / op.count;
  const dim3 grid(blocks_for(op.out.cols, kSide), blocks_for(rows, kSide), static_cast<unsigned>(op.count));
  plain_gemms_kernel<<<grid, dim3(kSide, kSide / kRowsEach), 0, launch.stream>>>(
      {input(op.a, rows), input(op.b, op.out.cols), op.out, op.addend, static_cast<int>(op.reduced()),
       op.symmetric, op.alpha, op.beta, op.diagonal});
}

}  // namespace quaver::cuda
