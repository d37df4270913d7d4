#pragma once

#include <algorithm>

#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/sm90/dealing.cuh"
#include "kernels/ops/gemm.h"

// A persistent FP8 GEMM whose epilogue runs beside the next tile's products, on warps of its own.
//
// A block makes tiles of 128 rows and two halves of 128 columns. Two warpgroups multiply, a half each, then
// scale their sums and leave them in shared memory as BF16; two more run the epilogue on that copy. One of
// the multiplying warps also loads a and b through a ring of stages, since a fifth warpgroup would leave the
// epilogue too few registers. The two blocks of a cluster have the same columns, and each fetches one half
// of b for both.
namespace quaver::cuda::fused {

constexpr int kStages = 3;
constexpr int kDepth = kSwizzleBytes;  // of a stage, along the reduced dimension
constexpr int kBoxBytes = kTile * kSwizzleBytes;
constexpr int kBoxCols = kSwizzleBytes / 2;  // of BF16
constexpr int kThreads = 4 * kWarpgroup;
constexpr int kTeamWarps = kTileThreads / kWarp;  // of the multipliers, and of the epilogue

using Bf16 = Packed<DType::bf16>;

struct Shared {
  struct Stage {
    std::byte a[kBoxBytes];
    std::byte b[2][kBoxBytes];
  };
  Stage stages[kStages];
  std::byte product[4][kBoxBytes];
  TransposeStage transposed;
  Barrier loaded[kStages];
  Barrier consumed[kStages];
  Barrier product_ready;
  Barrier product_free;
  // Even with one step a tile, the epilogue is at most kStages + 2 tiles behind the loader.
  PairQueue queue;
  static_assert(kStages + 3 <= PairQueue::kTurns);
};

// Divides by multiplying, since the warp that finds a tile's place keeps the tensor cores waiting. It is
// exact while the product of dividend and divisor is below 2^40.
struct Divisor {
  int value;
  uint64_t inverse = ((uint64_t{1} << 40) + value - 1) / value;

  __device__ int divide(int dividend) const {
    return static_cast<int>(static_cast<uint32_t>(dividend) * inverse >> 40);
  }
};

struct Args {
  CUtensorMap a, b, out;
  const ScaleSlot* a_scale;
  const ScaleSlot* b_scale;
  // Tiles are taken down a band of row pairs before moving right, so that a stays in L2.
  Divisor band;          // the pairs of tiles in a whole one
  Divisor band_rows[2];  // the row pairs of a whole one, and of a last one that is not
  int whole_bands, depth_steps;
  int tile_cols;        // columns from one tile to the next
  int half_offset;      // columns from a tile's first half to its second
  UnitCounter counter;  // of pairs of tiles
  View bias;

  __device__ int tile_pairs() const { return counter.units; }
  __device__ static int first_tile() { return blockIdx.x / 2; }
};

struct Tile {
  int row_tile;
  int col;
  uint32_t product;

  __device__ int row() const { return row_tile * kTile; }

  // A run of the product, by its row and column in the tile.
  __device__ uint4 load(uint32_t tile_row, uint32_t tile_col) const {
    return load_shared(product + tile_col / kBoxCols * kBoxBytes + swizzled(tile_row, tile_col / kRun % 8));
  }

  __device__ void store(const Args& args) const {
#pragma unroll
    for (int box = 0; box < 4; ++box) {
      store_box(args.out, row(), col + box / 2 * args.half_offset + box % 2 * kBoxCols,
                product + box * kBoxBytes);
    }
  }
};

__device__ inline Tile tile_at(const Args& args, Shared& shared, int index) {
  const int band = args.band.divide(index);
  const int within = index - band * args.band.value;
  const Divisor& rows = args.band_rows[band < args.whole_bands ? 0 : 1];
  const int col_tile = rows.divide(within);
  const int pair = band * args.band_rows[0].value + within - col_tile * rows.value;
  return {2 * pair + static_cast<int>(blockIdx.x % 2), col_tile * args.tile_cols,
          shared_address(shared.product)};
}

// Fills the stages in the order in which they will be multiplied. A whole warp runs it. The first block's
// also draws the next pair of tiles as it begins on one, and posts it at the end, when the answer has long
// come.
class Loader {
 public:
  // Waits until both blocks are done with the next stage, and refills it if any work is left. The waits at
  // the end keep this block alive while the other still signals its barriers.
  __device__ void refill(const Args& args, Shared& shared) {
    const bool deals = blockIdx.x % 2 == 0 && threadIdx.x % kWarp == 0;
    if (step_ == 0 && busy_) {
      const int index = turn_ == 0 ? Args::first_tile() : shared.queue.after(turn_ - 1);
      busy_ = index < args.tile_pairs();
      tile_ = tile_at(args, shared, min(index, args.tile_pairs() - 1));
      args.counter.draw(drawn_, deals && busy_);
    }
    shared.consumed[ring_.index].wait(ring_.parity ^ 1);
    if (busy_ && elect_one()) {
      const int half = blockIdx.x % 2;
      Shared::Stage& stage = shared.stages[ring_.index];
      Barrier& loaded = shared.loaded[ring_.index];
      loaded.arrive_expecting(sizeof stage);
      load_box(args.a, tile_.row(), step_ * kDepth, shared_address(stage.a), loaded);
      load_box_to_pair(args.b, tile_.col + half * args.half_offset, step_ * kDepth,
                       shared_address(stage.b[half]), loaded);
    }
    __syncwarp();
    ring_.advance();
    if (++step_ < args.depth_steps) return;
    step_ = 0;
    if (deals && busy_) shared.queue.post(turn_, gridDim.x / 2 + drawn_);
    __syncwarp();
    ++turn_;
  }

 private:
  RingPosition<kStages> ring_;
  bool busy_ = true;
  uint32_t turn_ = 0;
  uint32_t drawn_ = 0;
  int step_ = 0;
  Tile tile_{};
};

// The biases of a half's 128 columns, spread over the lanes in pairs.
class BiasWords {
 public:
  __device__ void load(const View& bias, int first_col) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int col = first_col + 2 * (i * kWarp + threadIdx.x % kWarp);
      words_[i] = col < bias.cols ? __ldg(reinterpret_cast<const uint32_t*>(bias.at<uint16_t>(0, col))) : 0;
    }
  }

  // This thread's two of the `run`-th 8 columns.
  __device__ float2 of(int run) const {
    return Pair<DType::bf16>::unpack(__shfl_sync(kWholeWarp, words_[run / 8], run % 8 * 4 + threadIdx.x % 4));
  }

 private:
  uint32_t words_[2];
};

template <DType kTypeOfA, bool kBiased>
__device__ void multiply_tiles(const Args& args, Shared& shared, int warp) {
  const int half = warp / 4;
  const int lane = threadIdx.x % kWarp;
  const float scale = args.a_scale->scale_inv * args.b_scale->scale_inv;
  Loader loader;
  const bool loads = warp == kTeamWarps - 1;
  for (int stage = 0; loads && stage < kStages; ++stage) loader.refill(args, shared);
  const auto release = [&](int stage) {
    if (lane < 2) shared.consumed[stage].arrive_in(lane);
    __syncwarp();
    if (loads) loader.refill(args, shared);
  };
  RingPosition<kStages> ring;
  for (int index = Args::first_tile(), turn = 0; index < args.tile_pairs(); ++turn) {
    BiasWords bias;
    if (kBiased) bias.load(args.bias, tile_at(args, shared, index).col + half * args.half_offset);
    float sums[2][64];  // the upper and the lower 64 rows
    int previous = 0;
    for (int step = 0; step < args.depth_steps; ++step, ring.advance()) {
      const uint64_t a = tile_descriptor(shared_address(shared.stages[ring.index].a));
      const uint64_t b = a + (1 + half) * (kBoxBytes / 16);
      shared.loaded[ring.index].wait(ring.parity);
      begin_products();
#pragma unroll
      for (int k = 0; k < kDepth / 32; ++k) {
        multiply_fp8<kTypeOfA>(sums[0], a + 2 * k, b + 2 * k, step + k > 0);
        multiply_fp8<kTypeOfA>(sums[1], a + kBoxBytes / 2 / 16 + 2 * k, b + 2 * k, step + k > 0);
      }
      commit_products();
      await_products<1>();
      if (step > 0) release(previous);
      previous = ring.index;
    }
    index = __shfl_sync(kWholeWarp, shared.queue.after(turn), 0);
    await_products<0>();
    pin(sums[0]);
    pin(sums[1]);
    release(previous);

    shared.product_free.wait(~turn & 1);
    const int row = warp % 4 * 16 + lane % 16;
#pragma unroll
    for (int block = 0; block < 8; ++block) {  // of 16 columns
      const float2 added[] = {kBiased ? bias.of(2 * block) : float2{},
                              kBiased ? bias.of(2 * block + 1) : float2{}};
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        const float* s = &sums[lower][block * 8];
        const auto pack = [&](int i) {
          return kBiased ? Pair<DType::bf16>::pack(s[i] * scale + added[i / 4].x,
                                                   s[i + 1] * scale + added[i / 4].y)
                         : Pair<DType::bf16>::pack(s[i] * scale, s[i + 1] * scale);
        };
        const uint32_t box = shared_address(shared.product[2 * half + block / 4]) + lower * (kBoxBytes / 2);
        store_matrices(box + swizzled(row, block % 4 * 2 + lane / 16), pack(0), pack(2), pack(4), pack(6));
      }
    }
    fence_async_proxy();
    __syncwarp();
    if (lane == 0) shared.product_ready.arrive();
  }
}

struct TeamSync {
  __device__ void operator()() const { sync_threads(1, kTileThreads); }
};
using Team = TileTeam<TeamSync>;

// An epilogue is the state of one thread of the team:
//   Epilogue(arguments, team, first tile); run(tile, next tile); finish().
template <typename Epilogue>
__device__ void finish_tiles(const Args& args, const typename Epilogue::Arguments& arguments,
                             Shared& shared) {
  const Team team{static_cast<int>(threadIdx.x) - 2 * kWarpgroup, shared.transposed};
  Tile tile = tile_at(args, shared, Args::first_tile());
  Epilogue epilogue(arguments, team, tile);
  for (int index = Args::first_tile(), turn = 0; index < args.tile_pairs(); ++turn) {
    index = __shfl_sync(kWholeWarp, shared.queue.after(turn), 0);
    const Tile next = tile_at(args, shared, min(index, args.tile_pairs() - 1));
    shared.product_ready.wait(turn & 1);
    if (Epilogue::kStoresProduct && team.thread == 0) tile.store(args);
    __syncwarp();
    epilogue.run(tile, next);
    if (Epilogue::kStoresProduct && team.thread == 0) await_store_reads();
    __syncwarp();
    if (team.thread % kWarp == 0) shared.product_free.arrive();
    tile = next;
  }
  epilogue.finish();
}

template <DType kTypeOfA, typename Epilogue, bool kBiased>
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(kThreads, 1)
    gemm_kernel(const __grid_constant__ Args args,
                const __grid_constant__ typename Epilogue::Arguments arguments) {
  extern __shared__ __align__(1024) std::byte gemm_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(gemm_memory);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < kStages; ++stage) {
      shared.loaded[stage].init(1);
      shared.consumed[stage].init(2 * kTeamWarps);
    }
    shared.product_ready.init(kTeamWarps);
    shared.product_free.init(kTeamWarps);
    shared.queue.init();
  }
  __syncwarp();
  sync_cluster();

  // Each thread starts with 128 registers.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  if (warp < kTeamWarps) {
    take_registers<160>();
    multiply_tiles<kTypeOfA, kBiased>(args, shared, warp);
  } else {
    give_up_registers<96>();
    finish_tiles<Epilogue>(args, arguments, shared);
  }
}

// Each band reads all of b. A small b stays in L2, and a low band then writes longer runs of each row. One
// that is too large to stay, like a head's, wants as few bands as leave 8 MiB of a there.
inline int band_pairs_for(const Gemm& op) {
  constexpr int64_t kMiB = 1 << 20;
  if (op.b.data.bytes() <= 4 * kMiB) return 4;
  if (op.b.data.bytes() <= 32 * kMiB) return 8;
  return static_cast<int>(std::clamp<int64_t>(8 * kMiB / (2 * kTile * op.a.reduced()), 8, 32));
}

// With `paired_halves`, a tile's second half lies N / 2 columns after its first.
template <DType kTypeOfA, typename Epilogue, bool kBiased = false>
void start(const Launch& launch, const Gemm& op, const typename Epilogue::Arguments& arguments,
           bool paired_halves = false) {
  const auto row_pairs = static_cast<int>(ceil_div(op.out.rows, 2 * kTile));
  const auto col_tiles = static_cast<int>(ceil_div(op.out.cols, 2 * kTile));
  const int band_pairs = band_pairs_for(op);
  const Args args{tensor_map(op.a.data, kTile),
                  tensor_map(op.b.data, kTile),
                  tensor_map(op.out, kTile),
                  op.a.scales.as<ScaleSlot>(),
                  op.b.scales.as<ScaleSlot>(),
                  {band_pairs * col_tiles},
                  {{band_pairs}, {std::max(row_pairs % band_pairs, 1)}},
                  row_pairs / band_pairs,
                  static_cast<int>(ceil_div(op.a.reduced(), kDepth)),
                  paired_halves ? kTile : 2 * kTile,
                  paired_halves ? static_cast<int>(op.out.cols / 2) : kTile,
                  {launch.counter, row_pairs * col_tiles},
                  op.bias};
  const auto kernel = gemm_kernel<kTypeOfA, Epilogue, kBiased>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)),
        "cudaFuncSetAttribute");
  const int clusters = std::min(launch.multiprocessors / 2, args.counter.units);
  kernel<<<2 * clusters, kThreads, sizeof(Shared), launch.stream>>>(args, arguments);
}

}  // namespace quaver::cuda::fused
