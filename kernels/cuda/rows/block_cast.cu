#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

struct BlockCastArgs {
  View x, rows, row_scales, columns, column_scales;
  ScaleSlot* watcher;
  int height;
  DType dtype;
  ScaleLayout layout;
};

constexpr int kPasses = kTileBands * kTileRuns / kTileThreads;
static_assert(kTile == kScaleBlock);

__device__ uint2 encode_scaled(DType dtype, const Values& x, const Values& scales) {
  Values v;
#pragma unroll
  for (int i = 0; i < kRun; ++i) v[i] = x[i] * scales[i];
  return dtype == DType::e5m2 ? encode_run<true>(v) : encode_run<false>(v);
}

// Turns the amaxes of a tile's rows and columns into their scales, and stores the inverses. The first
// 128 threads take the rows, and the others the columns.
__device__ void settle_scales(const BlockCastArgs& args, uint32_t (&amaxes)[2][kTile],
                              float (&scales)[2][kTile]) {
  __shared__ uint32_t tile_amax;
  if (threadIdx.x == 0) tile_amax = 0;
  __syncthreads();
  const bool by_row = threadIdx.x < kTile;
  const int index = threadIdx.x % kTile;
  const uint32_t own = amaxes[!by_row][index];
  atomicMax(&tile_amax, own);
  __syncthreads();
  if (args.watcher != nullptr) raise_amax(&args.watcher->amax, __uint_as_float(tile_amax));
  const bool tiled = args.layout == ScaleLayout::tiles;
  const float scale =
      measured_scale(__uint_as_float(tiled ? tile_amax : own), args.dtype, ScaleRule::pow2, 0);
  scales[!by_row][index] = scale;

  const View& out = by_row ? args.row_scales : args.column_scales;
  const int line = (by_row ? blockIdx.x : blockIdx.y) * kTile + index;
  const int reduced = (by_row ? blockIdx.y : blockIdx.x) * kTile;
  if (out && (tiled ? index == 0 : line < out.cols)) {
    reinterpret_cast<float*>(out.data)[block_scale_index(args.layout, out.stride, line, reduced)] = 1 / scale;
  }
  __syncthreads();
}

// A block holds one tile in registers, since its scales are known only once all of it has been read.
template <typename Access>
__global__ void __launch_bounds__(kTileThreads)
    block_cast_kernel(const __grid_constant__ BlockCastArgs args) {
  __shared__ TransposeStage stage;
  __shared__ uint32_t amaxes[2][kTile];  // of rows, then of columns
  __shared__ float scales[2][kTile];
  amaxes[threadIdx.x / kTile][threadIdx.x % kTile] = 0;
  __syncthreads();

  const int run = threadIdx.x % kTileRuns;
  const int first_row = blockIdx.x * kTile;
  const int col = blockIdx.y * kTile + run * kRun;
  const auto band_of = [](int pass) { return pass * (kTileBands / kPasses) + threadIdx.x / kTileRuns; };
  Values x[kPasses][kBand] = {};
  uint32_t column_amaxes[kRun] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
    for (int r = 0; r < kBand; ++r) {
      const int row = band_of(pass) * kBand + r;
      if (first_row + row < args.height && col < args.x.cols)
        Access::unpack(Access::load(args.x, first_row + row, col), x[pass][r]);
      uint32_t row_amax = 0;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        row_amax = max(row_amax, amax_bits(x[pass][r][i]));
        column_amaxes[i] = max(column_amaxes[i], amax_bits(x[pass][r][i]));
      }
      row_amax = __reduce_max_sync(threadIdx.x % kWarp < kTileRuns ? 0xFFFF : 0xFFFF0000, row_amax);
      if (run == 0) amaxes[0][row] = row_amax;
    }
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) atomicMax(&amaxes[1][run * kRun + i], column_amaxes[i]);
  settle_scales(args, amaxes, scales);

  Values column_scales;
#pragma unroll
  for (int i = 0; i < kRun; ++i) column_scales[i] = scales[1][run * kRun + i];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    uint2 codes[kBand];
#pragma unroll
    for (int r = 0; r < kBand; ++r) {
      const int row = band_of(pass) * kBand + r;
      codes[r] = encode_scaled(args.dtype, x[pass][r], column_scales);
      if (!args.rows || first_row + row >= round_up(args.height, kFp8Multiple) || col >= args.x.cols)
        continue;
      const float s = scales[0][row];
      *reinterpret_cast<uint2*>(args.rows.at<uint8_t>(first_row + row, col)) =
          encode_scaled(args.dtype, x[pass][r], {s, s, s, s, s, s, s, s});
    }
    stage.put(run, band_of(pass), codes);
  }
  __syncthreads();
  if (!args.columns) return;
  stage.flush(threadIdx.x, args.columns, first_row + TransposeStage::first_word(threadIdx.x) * kBand,
              blockIdx.y * kTile, args.x.cols - blockIdx.y * kTile);
}

}  // namespace

void run(const Launch& launch, const BlockCast& op) {
  const BlockCastArgs args{op.x,
                           op.rows,
                           op.row_scales,
                           op.columns,
                           op.column_scales,
                           op.watcher.as<ScaleSlot>(),
                           static_cast<int>(op.x.rows),
                           op.rows ? op.rows.dtype : op.columns.dtype,
                           op.layout};
  const dim3 grid(blocks_for(op.x.rows, kTile), blocks_for(op.x.cols, kTile));
  with_access({op.x}, [&]<typename Access>(Access) {
    block_cast_kernel<Access><<<grid, kTileThreads, 0, launch.stream>>>(args);
  });
}

}  // namespace quaver::cuda
