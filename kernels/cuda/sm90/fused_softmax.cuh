#pragma once

#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/sm90/fused_gemm.cuh"

namespace quaver::cuda::fused {

// Leaves each row's softmax denominator over each 128 columns.
class SoftmaxEpilogue {
 public:
  struct Arguments {
    float2* partial_sums;  // [column tiles of 128, rows]
    int rows;
    int vocab;
  };
  static constexpr bool kStoresProduct = true;
  static constexpr bool kPaired = false;

  __device__ static float product_factor(const Arguments& /*args*/) { return 1; }

  __device__ SoftmaxEpilogue(const Arguments& args, const Team& team, const Tile& /*first*/)
      : args_(args), team_(team) {}

  // A thread takes one row of one box.
  __device__ void run(const Tile& tile, const Tile& /*next*/, int half) const {
    const int col = tile.col + half * kTile;
    if (col >= args_.vocab) return;
    const int own_row = team_.warp() * 16 + team_.lane() % 16;
    const int box = team_.lane() / 16;
    uint32_t pairs[kBoxCols / 2];
#pragma unroll
    for (int i = 0; i < kBoxRuns; ++i) {
      const uint4 run = load_shared(team_.box(2 * half + box) + swizzled(own_row, 0) ^ i * 16);
#pragma unroll
      for (int j = 0; j < 4; ++j) pairs[4 * i + j] = word_of(run, j);
    }
    if (col + kTile > args_.vocab) hide_from(args_.vocab - col - box * kBoxCols, pairs);

    uint32_t tops[] = {pairs[0], pairs[1], pairs[2], pairs[3]};
#pragma unroll
    for (int i = 4; i < kBoxCols / 2; ++i) tops[i % 4] = larger_pair(tops[i % 4], pairs[i]);
    const uint32_t own = larger_pair(larger_pair(tops[0], tops[1]), larger_pair(tops[2], tops[3]));
    const float2 top = Pair<DType::bf16>::unpack(larger_pair(own, __shfl_xor_sync(kWholeWarp, own, 16)));
    const float largest = fmaxf(fmaxf(top.x, top.y), -FLT_MAX / 2);
    const float shift = largest * kLog2E;
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kBoxCols / 2; ++i) {
      const float2 logits = Pair<DType::bf16>::unpack(pairs[i]);
      sums[i % 2] += power_of_two(logits.x * kLog2E - shift);
      sums[2 + i % 2] += power_of_two(logits.y * kLog2E - shift);
    }
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    sum += __shfl_xor_sync(kWholeWarp, sum, 16);
    const int row = tile.row() + own_row;
    if (box == 0 && row < args_.rows)
      args_.partial_sums[int64_t{col / kTile} * args_.rows + row] = {largest, sum};
  }

  __device__ void finish() const {}

 private:
  // A NaN is passed over, and shows in the sum.
  __device__ static uint32_t larger_pair(uint32_t a, uint32_t b) {
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }

  __device__ static void hide_from(int col, uint32_t (&pairs)[kBoxCols / 2]) {
    constexpr uint32_t kMinusInfinities = 0xFF80FF80;
#pragma unroll
    for (int i = 0; i < kBoxCols / 2; ++i) {
      if (2 * i >= col) pairs[i] = kMinusInfinities;
      if (2 * i + 1 == col) pairs[i] = __byte_perm(pairs[i], kMinusInfinities, 0x7610);
    }
  }

  const Arguments& args_;
  const Team& team_;
};

template <typename Scaling>
void run_cross_entropy(const Launch& launch, const GemmCrossEntropy& op) {
  auto* partial_sums = launch.scratch.as<float2>();
  const auto vocab = static_cast<int>(op.loss.vocab);
  const SoftmaxEpilogue::Arguments args{partial_sums, static_cast<int>(op.gemm.out.rows), vocab};
  op.gemm.bias ? start<Scaling, DType::e4m3, SoftmaxEpilogue, true>(launch, op.gemm, args)
               : start<Scaling, DType::e4m3, SoftmaxEpilogue>(launch, op.gemm, args);
  finish_cross_entropy(launch, op.loss, partial_sums, static_cast<int>(ceil_div(vocab, kTile)));
}

}  // namespace quaver::cuda::fused
