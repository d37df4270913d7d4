#pragma once

#include "kernels/cuda/sm90/fused_gemm.cuh"

namespace quaver::cuda::fused {

// The fused GEMM's products with one scale for each input. A warpgroup takes a half of the tile, and the sums
// stay in the tensor cores' own format.
struct TensorScaling {
  static constexpr int kStages = 3;
  static constexpr int kRounds = 1;
  static constexpr int kExchanges = 1;
  static constexpr int kReleases = 2 * kTeamWarps;

  struct Stage {
    std::byte a[kBoxBytes];
    std::byte b[2][kBoxBytes];
  };
  struct StageScales {};

  __device__ static void load(const Args& args, const Tile& tile, int /*round*/, int step, Stage& stage,
                              StageScales& /*scales*/, Barrier& loaded) {
    const int half = blockIdx.x % 2;
    loaded.arrive_expecting(sizeof stage);
    load_box_to_pair(args.b, tile.col + half * args.order.half_offset, step * kDepth,
                     shared_address(stage.b[half]), loaded);
    load_box(args.a, tile.row(), step * kDepth, shared_address(stage.a), loaded);
  }

  __device__ static void release(Barrier& consumed) {
    if (threadIdx.x % kWarp < 2) consumed.arrive_in(threadIdx.x % kWarp);
    __syncwarp();
  }

  // Each step's products are awaited at once, while the other warpgroup's run. With only three stages, a load
  // is in time only if its stage is released as soon as it has been read.
  template <DType kTypeOfA, bool kBiased>
  __device__ static void multiply(const Args& args, Shared<TensorScaling>& shared, int warp, float factor) {
    const int half = warp / 4;
    const float scale =
        args.a_scales.at<ScaleSlot>(0, 0)->scale_inv * args.b_scales.at<ScaleSlot>(0, 0)->scale_inv * factor;
    Loader<TensorScaling> loader;
    const bool loads = warp == kTeamWarps - 1;
#pragma unroll 1
    for (int stage = 1; loads && stage < kStages; ++stage) loader.refill(args, shared);
    RingPosition<kStages> ring;
    for (int index = TileOrder::first(), turn = 0; index < args.order.pairs(); ++turn) {
      const ProductWriter<kBiased> writer(args, index, half);
      float sums[2][64];  // the upper and the lower 64 rows
#pragma unroll 1
      for (int step = 0; step < args.depth_steps; ++step, ring.advance()) {
        const uint64_t a = tile_descriptor(shared_address(shared.stages[ring.index].a));
        const uint64_t b = a + (1 + half) * (kBoxBytes / 16);
        shared.loaded[ring.index].wait(ring.parity);
        const auto start = [&]<int kLength>() {
          begin_products();
#pragma unroll
          for (int k = 0; k < kLength / 32; ++k) {
            multiply_fp8<kTypeOfA>(sums[0], a + 2 * k, b + 2 * k, step + k > 0);
            multiply_fp8<kTypeOfA>(sums[1], a + kBoxBytes / 2 / 16 + 2 * k, b + 2 * k, step + k > 0);
          }
          commit_products();
        };
        step == args.half_step ? start.template operator()<kDepth / 2>()
                               : start.template operator()<kDepth>();
        if (loads) loader.refill(args, shared);
        await_products<0>();
        release(shared.consumed[ring.index]);
      }
      index = shared.index_after(turn);
      pin(sums[0]);
      pin(sums[1]);
      shared.product_free[half].wait(~turn & 1);
      writer.write(sums, scale,
                   shared_address(shared.team.product[2 * half]) + warp % 4 * 16 * kSwizzleBytes);
      signal(shared.product_ready[half]);
    }
    if (loads) loader.refill(args, shared);
  }
};

}  // namespace quaver::cuda::fused
