#pragma once

#include "kernels/cuda/sm90/fused_gemm.cuh"

namespace quaver::cuda::fused {

// The fused GEMM's products with block scales: strips for a, and tiles for b. Each step's product is scaled
// and added in FP32. That takes a second set of registers, so the halves of a tile are made in turn, and a
// warpgroup takes 64 rows.
struct BlockScaling {
  static_assert(kDepth == kScaleBlock && kTile == kScaleBlock);
  static constexpr int kStages = 4;
  static constexpr int kRounds = 2;
  static constexpr int kExchanges = 4;
  static constexpr int kReleases = kTileThreads + kTeamWarps;

  struct Stage {
    std::byte a[kBoxBytes];
    std::byte b[kBoxBytes];
  };
  // A copy moves 16 bytes or more, so b's scale comes with those of three other steps.
  struct alignas(16) StageScales {
    float a[kTile];
    float b[4];
  };

  // Rows and columns outside the product get any scales, as nothing reads their sums.
  __device__ static void load(const Args& args, const Tile& tile, int half, int step, Stage& stage,
                              StageScales& scales, Barrier& loaded) {
    const int own = blockIdx.x % 2;
    const int col = tile.col + half * args.order.half_offset;
    const int row = min(tile.row(), args.height - static_cast<int>(kFp8Multiple));
    const int a_bytes = min(kTile, args.height - row) * sizeof(float);
    const int b_row = min(col, args.width - 1) / kTile * ((args.depth_steps + 3) & ~3);
    loaded.arrive_expecting(sizeof stage + a_bytes + sizeof scales.b);
    load_box_to_pair(args.b, col + own * (kTile / 2), step * kDepth,
                     shared_address(stage.b) + own * (kBoxBytes / 2), loaded);
    load_box(args.a, tile.row(), step * kDepth, shared_address(stage.a), loaded);
    load_bytes(args.a_scales.at<float>(0, row) + int64_t{step} * args.height, a_bytes,
               shared_address(scales.a), loaded);
    load_bytes(args.b_scales.at<float>(0, b_row + (step & ~3)), sizeof scales.b, shared_address(scales.b),
               loaded);
  }

  // Every lane arrives in its own block, as each has read the scales itself: racecheck accepts no arrival on
  // its behalf.
  __device__ static void release(Barrier& consumed) {
    consumed.arrive();
    if (elect_one()) consumed.arrive_in(1 - blockIdx.x % 2);
    __syncwarp();
  }

  // One warpgroup adds while the other multiplies.
  template <DType kTypeOfA, bool kBiased>
  __device__ static void multiply(const Args& args, Shared<BlockScaling>& shared, int warp, float factor) {
    const int own_row = warp * 16 + threadIdx.x % kWarp / 4;  // and the one 8 below
    Loader<BlockScaling> loader;
    const bool loads = warp == kTeamWarps - 1;
#pragma unroll 1
    for (int stage = 1; loads && stage < kStages; ++stage) loader.refill(args, shared);
    RingPosition<kStages> ring;
    for (int index = TileOrder::first(), turn = 0; index < args.order.pairs(); ++turn) {
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        const ProductWriter<kBiased> writer(args, index, half);
        float sums[1][64] = {};
#pragma unroll 1
        for (int step = 0; step < args.depth_steps; ++step, ring.advance()) {
          const uint64_t a =
              tile_descriptor(shared_address(shared.stages[ring.index].a) + warp / 4 * (kBoxBytes / 2));
          const uint64_t b = tile_descriptor(shared_address(shared.stages[ring.index].b));
          float terms[64];
          shared.loaded[ring.index].wait(ring.parity);
          const StageScales& scales = shared.scales[ring.index];
          const float of_b = scales.b[step % 4];
          const float of_rows[] = {scales.a[own_row], scales.a[own_row + 8]};
          begin_products();
#pragma unroll
          for (int k = 0; k < kDepth / 32; ++k) multiply_fp8<kTypeOfA>(terms, a + 2 * k, b + 2 * k, k > 0);
          commit_products();
          if (loads) loader.refill(args, shared);
          const float both[] = {of_rows[0] * of_b, of_rows[1] * of_b};
          await_products<0>();
          pin(terms);
          release(shared.consumed[ring.index]);
#pragma unroll
          for (int i = 0; i < 64; ++i) sums[0][i] += terms[i] * both[i / 2 % 2];
        }
        shared.product_free[half].wait(~turn & 1);
        writer.write(sums, factor, shared_address(shared.team.product[2 * half]) + warp * 16 * kSwizzleBytes);
        signal(shared.product_ready[half]);
      }
      index = shared.index_after(turn);
    }
    if (loads) loader.refill(args, shared);
  }
};

}  // namespace quaver::cuda::fused
