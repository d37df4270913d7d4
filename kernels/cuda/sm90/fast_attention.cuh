#pragma once

#include <algorithm>

#include "kernels/cuda/common/sink.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/sm90/hopper.cuh"
#include "kernels/ops/attention.h"

// What the two passes of our own attention share.
namespace quaver::cuda::fast {

// A head lies in shared memory as one or two panels: swizzled tiles of this many columns.
constexpr int kPanel = kSwizzleBytes / 2;
constexpr int kWarpRows = 16;
constexpr int kGroupRows = 64;  // of a warpgroup's products
constexpr int kGroupBytes = kGroupRows * kSwizzleBytes;
// Descriptor steps to the next 16 of the reduced dimension, when it runs along rows or down them.
constexpr int kAlong = 2;
constexpr int kDown = 16 * kSwizzleBytes / 16;

using Bf16 = Pair<DType::bf16>;

// Whether both lengths are multiples of `block`, and nothing is asked for that the kernels lack.
inline bool takes_inputs(const AttentionInputs& in, int block, std::initializer_list<Tensor> others) {
  const auto packed = [](const Tensor& x) { return View(x).packed; };
  const bool known_width = in.head_dim() == kPanel || (in.head_dim() == 2 * kPanel && !in.bias);
  return in.q.dtype == DType::bf16 && known_width && in.queries() % block == 0 && in.keys() % block == 0 &&
         in.scale > 0 && !in.segments && !in.hidden_keys && !in.dropout.active() && packed(in.q) &&
         packed(in.k) && packed(in.v) && std::all_of(others.begin(), others.end(), packed);
}

// Word i of `pairs` gets entries i and i + 1 of the bias, since a thread holds two neighbouring scores.
void pair_bias(const Launch& launch, const Tensor& bias, uint32_t* pairs);

// The descriptor step to the i-th 16 columns of a head.
__device__ constexpr int along(int i, int panel_bytes) { return i / 4 * panel_bytes / 16 + i % 4 * kAlong; }

template <int kPanels>
__device__ void load_head(const CUtensorMap& map, int row, int head, const void* to, int panel_bytes,
                          Barrier& done) {
#pragma unroll
  for (int i = 0; i < kPanels; ++i)
    load_box(map, row, (head * kPanels + i) * kPanel, shared_address(to) + i * panel_bytes, done);
}

__device__ inline void signal(Barrier& barrier) {
  __syncwarp();
  if (elect_one()) barrier.arrive();
}

// Writes the i-th 16 columns of a warp's 16 rows.
__device__ inline void store_rows(uint32_t rows, int i, const uint32_t* pairs) {
  const int lane = threadIdx.x % kWarp;
  store_matrices(rows + swizzled(lane % 16, 2 * i + lane / 16), pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Rounds a warp's rows of one panel of a result into shared memory.
__device__ inline void store_sums(uint32_t rows, const float* sums) {
#pragma unroll
  for (int i = 0; i < kPanel / 16; ++i) {
    uint32_t pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) pairs[j] = Bf16::pack(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
    store_rows(rows, i, pairs);
  }
}

}  // namespace quaver::cuda::fast
