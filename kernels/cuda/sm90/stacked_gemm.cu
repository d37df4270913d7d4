#include <algorithm>

#include "kernels/cuda/sm90/hopper.cuh"
#include "kernels/cuda/sm90/stacked_gemm.h"

// A persistent GEMM over a stack of matrices. One warp loads. Two warpgroups take turns at the tensor cores,
// each with a whole tile of 128 x 128, so that one's epilogue runs beside the other's products.
//
// The tensor cores read 16-bit tiles either way round. Where the reduction crosses the diagonal of a
// symmetric input, it so goes on down a column of tiles instead of along a row, and the upper half is never
// needed.
namespace quaver::cuda::stacked {
namespace {

constexpr int kSide = 128;
constexpr int kBox = 64;  // rows and columns, and so the depth of a stage
constexpr int kBoxBytes = kBox * kSwizzleBytes;
constexpr int kStages = 5;
constexpr int kThreads = 2 * kWarpgroup + kWarp;
// Named barriers, each one of a pair by warpgroup.
constexpr int kTurn = 1;
constexpr int kGroup = 3;

using Halves = Pair<DType::f16>;

struct Shared {
  struct Stage {
    std::byte a[2][kBoxBytes];
    std::byte b[2][kBoxBytes];
  };
  Stage stages[kStages];
  std::byte tiles[2][4][kBoxBytes];  // by warpgroup: the addend, and then the result
  Barrier loaded[kStages];
  Barrier consumed[kStages];
  Barrier addend_loaded[2];
};

struct Args {
  CUtensorMap a, b, out, addend;
  Stacking a_stacking, b_stacking;
  bool symmetric, has_addend;
  int row_tiles, col_tiles, tiles_each, tiles, steps;
  float alpha, beta, diagonal;
};

struct Tile {
  int matrix, row, col;
  int a_turn, b_turn;  // the steps from which each input is read transposed; b's comes no later
};

__device__ Tile tile_at(const Args& args, int index) {
  const int matrix = index / args.tiles_each;
  const int within = index - matrix * args.tiles_each;
  int row = 0;
  int col = within;
  if (args.symmetric) {
    while (col > row) col -= ++row;
  } else if (args.row_tiles < args.col_tiles) {  // the shorter side runs fastest, and its input stays in L2
    row = within % args.row_tiles;
    col = within / args.row_tiles;
  } else {
    row = within / args.col_tiles;
    col = within % args.col_tiles;
  }
  const auto turn = [&](Stacking stacking, int tile) {
    if (stacking == Stacking::symmetric) return min(args.steps, (tile + 1) * (kSide / kBox));
    return stacking == Stacking::rows ? args.steps : 0;
  };
  return {matrix, row * kSide, col * kSide, turn(args.a_stacking, row), turn(args.b_stacking, col)};
}

__device__ void load_tiles(const Args& args, Shared& shared) {
  RingPosition<kStages> ring;
  for (int index = blockIdx.x; index < args.tiles; index += gridDim.x) {
    const Tile tile = tile_at(args, index);
    for (int step = 0; step < args.steps; ++step, ring.advance()) {
      Shared::Stage& stage = shared.stages[ring.index];
      Barrier& loaded = shared.loaded[ring.index];
      shared.consumed[ring.index].wait(ring.parity ^ 1);
      loaded.arrive_expecting(sizeof stage);
      const auto load = [&](const CUtensorMap& map, int first, bool transposed, std::byte* box) {
        const int depth = step * kBox;
        load_stacked_box(map, tile.matrix, transposed ? depth : first, transposed ? first : depth,
                         shared_address(box), loaded);
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        load(args.a, tile.row + half * kBox, step >= tile.a_turn, stage.a[half]);
        load(args.b, tile.col + half * kBox, step >= tile.b_turn, stage.b[half]);
      }
    }
  }
}

class Multiplier {
 public:
  __device__ Multiplier(const Args& args, Shared& shared, int group)
      : args_(args), shared_(shared), group_(group) {}

  __device__ void run() {
    const int stride = gridDim.x;
    if (group_ == 1) skip_tile();
    int parity = 0;
    for (int index = blockIdx.x + group_ * stride; index < args_.tiles; index += 2 * stride, parity ^= 1) {
      const Tile tile = tile_at(args_, index);
      if (leads()) fetch_addend(tile);
      __syncwarp();
      // Without the turns, a group could take a stage's parity from a lap that is the other's.
      if (index >= stride) sync_threads(kTurn + group_, 2 * kWarpgroup);
      float sums[2][64];  // the upper and the lower 64 rows
      multiply<false, false>(sums, 0, tile.b_turn);
      multiply<false, true>(sums, tile.b_turn, tile.a_turn);
      multiply<true, true>(sums, tile.a_turn, args_.steps);
      if (index + stride < args_.tiles) arrive_at(kTurn + (group_ ^ 1), 2 * kWarpgroup);
      await_products<0>();
      pin(sums[0]);
      pin(sums[1]);
      release();
      skip_tile();
      finish(tile, sums, parity);
    }
    if (leads()) await_store_reads();
  }

 private:
  __device__ static bool leads() { return threadIdx.x % kWarpgroup == 0; }
  __device__ uint32_t box(int index) const { return shared_address(shared_.tiles[group_][index]); }

  __device__ void skip_tile() {
    const int index = ring_.index + args_.steps;
    ring_.parity ^= index / kStages % 2;
    ring_.index = index % kStages;
  }

  __device__ void release() {
    if (threadIdx.x % kWarp == 0) shared_.consumed[(ring_.index + kStages - 1) % kStages].arrive();
    __syncwarp();
  }

  // The barrier also tells the group that its last result has left shared memory.
  __device__ void fetch_addend(const Tile& tile) {
    await_store_reads();
    Barrier& loaded = shared_.addend_loaded[group_];
    if (!args_.has_addend) return loaded.arrive();
    loaded.arrive_expecting(4 * kBoxBytes);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      load_stacked_box(args_.addend, tile.matrix, tile.row + i / 2 * kBox, tile.col + i % 2 * kBox, box(i),
                       loaded);
  }

  template <bool kTransposedA, bool kTransposedB>
  __device__ void multiply(float (&sums)[2][64], int first, int end) {
    // To the next 16 of the reduced dimension, in a descriptor's units.
    constexpr int kNextA = kTransposedA ? kSwizzleBytes : 2;
    constexpr int kNextB = kTransposedB ? kSwizzleBytes : 2;
#pragma unroll 1
    for (int step = first; step < end; ++step, ring_.advance()) {
      const uint64_t a = tile_descriptor(shared_address(shared_.stages[ring_.index].a), kBoxBytes);
      const uint64_t b = a + 2 * kBoxBytes / 16;
      shared_.loaded[ring_.index].wait(ring_.parity);
      begin_products();
#pragma unroll
      for (int k = 0; k < kBox / 16; ++k) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          multiply_f16<kTransposedA, kTransposedB>(sums[half], a + half * kBoxBytes / 16 + k * kNextA,
                                                   b + k * kNextB, step + k > 0);
        }
      }
      commit_products();
      await_products<1>();
      if (step > 0) release();
    }
  }

  __device__ void finish(const Tile& tile, const float (&sums)[2][64], int parity) {
    const int lane = threadIdx.x % kWarp;
    const int top = threadIdx.x % kWarpgroup / kWarp * 16;
    // The thread's first sum lies this far below the diagonal.
    const int below = tile.row + top + lane / 4 - tile.col - lane % 4 * 2;
    shared_.addend_loaded[group_].wait(parity);
#pragma unroll
    for (int block = 0; block < 16; ++block) {  // of 64 rows and 16 columns
      const uint32_t address = box(block / 4) + swizzled(top + lane % 16, block % 4 * 2 + lane / 16);
      uint32_t words[4] = {};
      if (args_.has_addend) load_matrices(address, words);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &sums[block / 8][block % 8 * 8 + 2 * i];
        const float2 addend = Halves::unpack(words[i]);
        const int across = block % 8 * 16 + i / 2 * 8 - block / 8 * kBox - i % 2 * 8;
        words[i] = Halves::pack(
            args_.alpha * pair[0] + args_.beta * addend.x + (below == across ? args_.diagonal : 0),
            args_.alpha * pair[1] + args_.beta * addend.y + (below == across + 1 ? args_.diagonal : 0));
      }
      store_matrices(address, words[0], words[1], words[2], words[3]);
    }
    fence_async_proxy();
    sync_threads(kGroup + group_, kWarpgroup);
    if (leads()) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        store_stacked_box(args_.out, tile.matrix, tile.row + i / 2 * kBox, tile.col + i % 2 * kBox, box(i));
    }
    __syncwarp();
  }

  const Args& args_;
  Shared& shared_;
  int group_;
  RingPosition<kStages> ring_;
};

__global__ void __launch_bounds__(kThreads, 1) stacked_gemm_kernel(const __grid_constant__ Args args) {
  extern __shared__ __align__(1024) std::byte stacked_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(stacked_memory);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < kStages; ++stage) {
      shared.loaded[stage].init(1);
      shared.consumed[stage].init(kWarpgroup / kWarp);
    }
    for (Barrier& barrier : shared.addend_loaded) barrier.init(1);
    fence_async_proxy();
  }
  __syncthreads();
  const int group = __shfl_sync(kWholeWarp, threadIdx.x / kWarpgroup, 0);
  if (group < 2) {
    Multiplier(args, shared, group).run();
  } else if (elect_one()) {
    load_tiles(args, shared);
  }
}

}  // namespace

void run(const Launch& launch, const StackedGemm& op) {
  const auto map = [&](const Tensor& stack) { return stack_map(stack, op.count, kBox); };
  const auto row_tiles = static_cast<int>(ceil_div(op.out.rows / op.count, kSide));
  const auto col_tiles = static_cast<int>(ceil_div(op.out.cols, kSide));
  const int tiles_each = op.symmetric ? row_tiles * (row_tiles + 1) / 2 : row_tiles * col_tiles;
  const Args args{map(op.a.data),
                  map(op.b.data),
                  map(op.out),
                  map(op.addend ? op.addend : op.out),
                  op.a.stacking,
                  op.b.stacking,
                  op.symmetric,
                  bool{op.addend},
                  row_tiles,
                  col_tiles,
                  tiles_each,
                  static_cast<int>(op.count) * tiles_each,
                  static_cast<int>(ceil_div(op.reduced(), kBox)),
                  op.alpha,
                  op.beta,
                  op.diagonal};
  check(
      cudaFuncSetAttribute(stacked_gemm_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)),
      "cudaFuncSetAttribute");
  stacked_gemm_kernel<<<std::min(launch.multiprocessors, args.tiles), kThreads, sizeof(Shared),
                        launch.stream>>>(args);
}

}  // namespace quaver::cuda::stacked
