#pragma once

#include <algorithm>

#include "kernels/cuda/sm90/fused_team.cuh"
#include "kernels/ops/gemm.h"

// A persistent FP8 GEMM whose epilogue runs beside the next tile's products, on warps of its own.
//
// Two warpgroups multiply, then scale their sums and leave them in shared memory as BF16; two more run the
// epilogue on that copy. One of the multiplying warps also loads a and b through a ring of stages, since a
// fifth warpgroup would leave the epilogue too few registers. Each block of a cluster fetches half of b for
// both.
//
// A Scaling says how the products are made; see tensor_products.cuh and block_products.cuh. It has:
//   kStages of a Stage, which holds a step's a and b, and of a StageScales;
//   kRounds, how often a tile goes through the reduced dimension; kExchanges, for the Team;
//   kReleases, the arrivals that say that both blocks have read a stage;
//   load(args, tile, round, step, stage, scales, barrier), which one thread calls;
//   multiply<type of a, biased>(args, shared, warp, factor).
namespace quaver::cuda::fused {

constexpr int kThreads = 4 * kWarpgroup;

struct Args {
  CUtensorMap a, b, out;
  View a_scales, b_scales;
  int height, width, depth_steps;
  int half_step;  // the last, if its second half is all padding; else -1
  TileOrder order;
  View bias;
};

template <typename Scaling>
struct Shared {
  static constexpr int kStages = Scaling::kStages;

  typename Scaling::Stage stages[kStages];
  TeamMemory team;
  Exchange exchanges[Scaling::kExchanges];
  typename Scaling::StageScales scales[kStages];
  Barrier loaded[kStages], consumed[kStages];
  Barrier product_ready[2], product_free[2];  // of each half
  // Even with one step a tile, the epilogue is at most kStages + 2 tiles behind the loader.
  PairQueue queue;
  static_assert(kStages + 3 <= PairQueue::kTurns);

  __device__ int index_after(uint32_t turn) { return __shfl_sync(kWholeWarp, queue.after(turn), 0); }
};

// Fills the stages in the order in which they will be multiplied. A whole warp runs it, while its own
// products run, and so refills the stage of the step before. The first block's also draws the next pair of
// tiles as it begins on one, and posts it after one round, when the answer has long come.
template <typename Scaling>
class Loader {
 public:
  // Waits until both blocks are done with the next stage, and refills it if any work is left. The waits at
  // the end keep this block alive while the other still signals its barriers.
  __device__ void refill(const Args& args, Shared<Scaling>& shared) {
    advance(args, shared);
    shared.consumed[ring_.index].wait(ring_.parity ^ 1);
    if (busy_ && elect_one()) {
      Scaling::load(args, tile_, round_, step_, shared.stages[ring_.index], shared.scales[ring_.index],
                    shared.loaded[ring_.index]);
    }
    __syncwarp();
  }

 private:
  __device__ void advance(const Args& args, Shared<Scaling>& shared) {
    const bool deals = blockIdx.x % 2 == 0 && threadIdx.x % kWarp == 0;
    ring_.advance();
    if (++step_ == args.depth_steps) {
      step_ = 0;
      round_ = (round_ + 1) % Scaling::kRounds;
    }
    if (round_ != 0 || !busy_) return;
    if (step_ == 0) {
      const int index = turn_ == 0 ? TileOrder::first() : shared.index_after(turn_ - 1);
      busy_ = index < args.order.pairs();
      tile_ = args.order.at(index);
      args.order.counter.draw(drawn_, deals && busy_);
    }
    if (step_ + 1 < args.depth_steps) return;
    if (deals && busy_) shared.queue.post(turn_, gridDim.x / 2 + drawn_);
    __syncwarp();
    ++turn_;
  }

  RingPosition<Scaling::kStages> ring_{-1};
  bool busy_ = true;
  uint32_t turn_ = 0;
  uint32_t drawn_ = 0;
  uint32_t round_ = 0;
  int step_ = -1;
  Tile tile_{};
};

// Takes a warpgroup's sums to shared memory, with the bias of their 128 columns.
template <bool kBiased>
class ProductWriter {
 public:
  // The biases are spread over the lanes in pairs.
  __device__ ProductWriter(const Args& args, int index, int half) {
#pragma unroll
    for (int i = 0; kBiased && i < 2; ++i) {
      const int col =
          args.order.at(index).col + half * args.order.half_offset + 2 * (i * kWarp + threadIdx.x % kWarp);
      words_[i] =
          col < args.bias.cols ? __ldg(reinterpret_cast<const uint32_t*>(args.bias.at<uint16_t>(0, col))) : 0;
    }
  }

  // Each of `sums` has 64 rows. `rows` is the place of the warp's first in the half's first box.
  template <int kCount>
  __device__ void write(const float (&sums)[kCount][64], float scale, uint32_t rows) const {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int block = 0; block < 8; ++block) {  // of 16 columns
      const float2 added[] = {bias_of(2 * block), bias_of(2 * block + 1)};
#pragma unroll
      for (int lower = 0; lower < kCount; ++lower) {
        const float* s = &sums[lower][block * 8];
        const auto pack = [&](int i) {
          return kBiased ? Pair<DType::bf16>::pack(s[i] * scale + added[i / 4].x,
                                                   s[i + 1] * scale + added[i / 4].y)
                         : Pair<DType::bf16>::pack(s[i] * scale, s[i + 1] * scale);
        };
        store_matrices(rows + block / 4 * kBoxBytes + lower * (kBoxBytes / 2) +
                           swizzled(lane % 16, block % 4 * 2 + lane / 16),
                       pack(0), pack(2), pack(4), pack(6));
      }
    }
  }

 private:
  // This thread's two of the `run`-th 8 columns.
  __device__ float2 bias_of(int run) const {
    if constexpr (!kBiased) return {};
    return Pair<DType::bf16>::unpack(__shfl_sync(kWholeWarp, words_[run / 8], run % 8 * 4 + threadIdx.x % 4));
  }

  uint32_t words_[2];
};

template <typename Scaling, typename Epilogue>
__device__ void finish_tiles(const Args& args, const typename Epilogue::Arguments& arguments,
                             Shared<Scaling>& shared) {
  constexpr int kHalves = Epilogue::kPaired ? 2 : 1;  // of a run
  const Team team(shared.team, shared.exchanges);
  const bool stores = Epilogue::kStoresProduct && team.thread() == 0;
  Tile tile = args.order.at(TileOrder::first());
  Epilogue epilogue(arguments, team, tile);
  for (int index = TileOrder::first(), turn = 0; index < args.order.pairs(); ++turn) {
    index = shared.index_after(turn);
    const Tile next = args.order.at(index);
#pragma unroll 1
    for (int first = 0; first < 2; first += kHalves) {
#pragma unroll
      for (int half = first; half < first + kHalves; ++half) {
        shared.product_ready[half].wait(turn & 1);
        if (stores) {
          fence_async_proxy();
          const int col = tile.col + half * args.order.half_offset;
          store_box(args.out, tile.row(), col, team.box(2 * half));
          store_box(args.out, tile.row(), col + kBoxCols, team.box(2 * half + 1));
        }
        __syncwarp();
      }
      epilogue.run(tile, next, first);
      if (stores) await_store_reads();
#pragma unroll
      for (int half = first; half < first + kHalves; ++half) signal(shared.product_free[half]);
    }
    tile = next;
  }
  epilogue.finish();
  team.finish();
}

template <typename Scaling, DType kTypeOfA, typename Epilogue, bool kBiased>
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(kThreads, 1)
    gemm_kernel(const __grid_constant__ Args args,
                const __grid_constant__ typename Epilogue::Arguments arguments) {
  extern __shared__ __align__(1024) std::byte gemm_memory[];
  auto& shared = *reinterpret_cast<Shared<Scaling>*>(gemm_memory);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < Scaling::kStages; ++stage) {
      shared.loaded[stage].init(1);
      shared.consumed[stage].init(Scaling::kReleases);
    }
    for (int half = 0; half < 2; ++half) {
      shared.product_ready[half].init(kTeamWarps * Scaling::kRounds / 2);
      shared.product_free[half].init(kTeamWarps);
    }
    shared.queue.init();
  }
  __syncwarp();
  sync_cluster();

  // Each thread starts with 128 registers.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
  if (warp < kTeamWarps) {
    take_registers<160>();
    Scaling::template multiply<kTypeOfA, kBiased>(args, shared, warp, Epilogue::product_factor(arguments));
  } else {
    give_up_registers<96>();
    finish_tiles<Scaling, Epilogue>(args, arguments, shared);
  }
}

// Each band reads all of b. A small b stays in L2, and a low band then writes longer runs of each row. Any
// other wants as few bands as leave 8 MiB of a there.
inline int band_pairs_for(const Gemm& op) {
  constexpr int64_t kMiB = 1 << 20;
  if (op.b.data.bytes() <= 4 * kMiB) return 4;
  const int64_t most = op.b.data.bytes() <= 32 * kMiB ? 16 : 32;
  return static_cast<int>(std::clamp<int64_t>(8 * kMiB / (2 * kTile * op.a.reduced()), 8, most));
}

// For a paired epilogue, a tile's second half lies N / 2 columns after its first.
template <typename Scaling, DType kTypeOfA, typename Epilogue, bool kBiased = false>
void start(const Launch& launch, const Gemm& op, const typename Epilogue::Arguments& arguments) {
  const auto row_pairs = static_cast<int>(ceil_div(op.out.rows, 2 * kTile));
  const auto col_tiles = static_cast<int>(ceil_div(op.out.cols, 2 * kTile));
  const int band_pairs = band_pairs_for(op);
  const Args args{tensor_map(op.a.data, kTile),
                  tensor_map(op.b.data, kTile / Scaling::kRounds),
                  tensor_map(op.out, kTile),
                  op.a.scales,
                  op.b.scales,
                  static_cast<int>(op.out.rows),
                  static_cast<int>(op.out.cols),
                  static_cast<int>(ceil_div(op.a.reduced(), kDepth)),
                  (op.a.reduced() - 1) % kDepth < kDepth / 2 ? static_cast<int>(op.a.reduced() / kDepth) : -1,
                  {{band_pairs * col_tiles},
                   {{band_pairs}, {std::max(row_pairs % band_pairs, 1)}},
                   row_pairs / band_pairs,
                   Epilogue::kPaired ? kTile : 2 * kTile,
                   Epilogue::kPaired ? static_cast<int>(op.out.cols / 2) : kTile,
                   {launch.counter, row_pairs * col_tiles}},
                  op.bias};
  const auto kernel = gemm_kernel<Scaling, kTypeOfA, Epilogue, kBiased>;
  constexpr int kBytes = sizeof(Shared<Scaling>);
  static_assert(kBytes <= kHopper.shared_bytes());
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
        "cudaFuncSetAttribute");
  const int clusters = std::min(launch.multiprocessors / 2, args.order.counter.units);
  kernel<<<2 * clusters, kThreads, kBytes, launch.stream>>>(args, arguments);
}

}  // namespace quaver::cuda::fused
