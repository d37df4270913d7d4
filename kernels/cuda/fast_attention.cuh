#pragma once

#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/sink.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/ops/attention.h"

// What the two passes of our own attention share. They take BF16 heads of width 64.
namespace quaver::cuda::fast {

constexpr int kWidth = 64;
constexpr int kWarpRows = 16;
constexpr int kGroupRows = 64;  // of a warpgroup's products
constexpr int kGroupBytes = kGroupRows * kSwizzleBytes;
// Descriptor steps to the next 16 of the reduced dimension, when it runs along rows or down them.
constexpr int kAlong = 2;
constexpr int kDown = 16 * kSwizzleBytes / 16;

using Bf16 = Pair<DType::bf16>;
using Writer = SinkWriter<Packed<DType::bf16>>;

// Whether both lengths are multiples of `block`, and nothing is asked for that the kernels lack.
inline bool takes_inputs(const AttentionInputs& in, int block, std::initializer_list<Tensor> others) {
  const auto packed = [](const Tensor& x) { return View(x).packed; };
  return in.q.dtype == DType::bf16 && in.head_dim() == kWidth && in.queries() % block == 0 &&
         in.keys() % block == 0 && in.scale > 0 && !in.segments && !in.hidden_keys && !in.dropout.active() &&
         packed(in.q) && packed(in.k) && packed(in.v) && std::all_of(others.begin(), others.end(), packed);
}

// Word i of `pairs` gets entries i and i + 1 of the bias, since a thread holds two neighbouring scores.
void pair_bias(const Launch& launch, const Tensor& bias, uint32_t* pairs);

__device__ inline void signal(Barrier& barrier) {
  __syncwarp();
  if (threadIdx.x % kWarp == 0) barrier.arrive();
}

// Writes the i-th 16 columns of a warp's 16 rows.
__device__ inline void store_rows(uint32_t rows, int i, const uint32_t* pairs) {
  const int lane = threadIdx.x % kWarp;
  store_matrices(rows + swizzled(lane % 16, 2 * i + lane / 16), pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Rounds a warp's rows of a result into shared memory. A thread's two rows each have a factor.
__device__ inline void store_sums(uint32_t rows, const float (&sums)[32], float upper, float lower) {
#pragma unroll
  for (int i = 0; i < kWidth / 16; ++i) {
    uint32_t pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float factor = j % 2 == 0 ? upper : lower;
      pairs[j] = Bf16::pack(sums[8 * i + 2 * j] * factor, sums[8 * i + 2 * j + 1] * factor);
    }
    store_rows(rows, i, pairs);
  }
}

// A warpgroup writes its 64 x 64 result, from shared memory, in every form of a sink. A warp takes 32 rows
// of 32 columns, so that it fills whole sectors of both FP8 forms. `column_sums` may be null.
__device__ inline void write_forms(uint32_t tile, const Sink& sink, Writer& writer, int row, int col,
                                   float* column_sums) {
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x % kWarpgroup / kWarp;
  const int run = warp % 2 * 4 + lane % 4;
  const int top = (warp / 2 * 8 + lane / 4) * kBand;
  row += top;
  col += run * kRun;
  uint2 codes[kBand];
  Values sums = {};
#pragma unroll
  for (int r = 0; r < kBand; ++r) {
    Values values;
    Packed<DType::bf16>::unpack(load_shared(tile + swizzled(top + r, run)), values);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] += values[i];
    codes[r] = writer.write(row + r, col, values);
  }
  if (sink.columns) {
    const uint4 low = transpose_bytes(codes[0].x, codes[1].x, codes[2].x, codes[3].x);
    const uint4 high = transpose_bytes(codes[0].y, codes[1].y, codes[2].y, codes[3].y);
    const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      *reinterpret_cast<uint32_t*>(sink.columns.at<uint8_t>(col + i, row)) = words[i];
  }
  if (column_sums == nullptr) return;
    // The eight lanes of a run trade halves until each has one column's sum.
#pragma unroll
  for (int half = kRun / 2; half > 0; half /= 2) {
    const bool upper = (lane / 4 & half) != 0;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      sums[i] = (upper ? sums[half + i] : sums[i]) +
                __shfl_xor_sync(kWholeWarp, upper ? sums[i] : sums[half + i], 4 * half);
    }
  }
  atomicAdd(column_sums + col + lane / 4, sums[0]);
}

}  // namespace quaver::cuda::fast
