#pragma once

#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/ops.h"

// Runs a producer of tiles.cuh for FP8 with block scales. A block holds one tile in registers, since its
// scales are known only once all of it has been made.
namespace quaver::cuda {

static_assert(kTile == kScaleBlock);

struct BlockTarget {
  View rows, row_scales, columns, column_scales;
  ScaleSlot* watcher;
  DType dtype;
  ScaleLayout layout;
  TileTarget sums;  // its shape is that of all parts together

  BlockTarget(const Launch& launch, const BlockCast& op, const Tensor& column_sums)
      : rows(op.rows),
        row_scales(op.row_scales),
        columns(op.columns),
        column_scales(op.column_scales),
        watcher(op.watcher.as<ScaleSlot>()),
        dtype(op.rows ? op.rows.dtype : op.columns.dtype),
        layout(op.layout),
        sums(launch, {.column_sums = column_sums}, op.x.rows, op.x.cols) {}

  __device__ uint2 encode(const Values& x, const Values& scales) const {
    Values v;
#pragma unroll
    for (int i = 0; i < kRun; ++i) v[i] = x[i] * scales[i];
    return dtype == DType::e5m2 ? encode_run<true>(v) : encode_run<false>(v);
  }
};

// The amaxes of a tile's rows and columns, and then their scales.
struct TileScales {
  static constexpr int kWarps = kTileThreads / kWarp;

  alignas(16) float of_rows[kTile];
  alignas(16) float of_columns[kWarps][kTile];  // each warp's amaxes; the scales are in the first
  uint32_t tile_amax;

  // Called by the whole block, in which the first 128 threads take the rows and the others the columns. It
  // stores the inverses.
  __device__ void settle(const BlockTarget& target, int first_row, int first_col) {
    const bool by_row = threadIdx.x < kTile;
    const bool tiled = target.layout == ScaleLayout::tiles;
    const int index = threadIdx.x % kTile;
    if (threadIdx.x == 0) tile_amax = 0;
    __syncthreads();
    float& own = by_row ? of_rows[index] : of_columns[0][index];
    uint32_t amax = amax_bits(own);
#pragma unroll
    for (int warp = 1; warp < kWarps && !by_row; ++warp) amax = max(amax, amax_bits(of_columns[warp][index]));
    if (by_row && target.watcher != nullptr) raise_amax(&target.watcher->amax, __uint_as_float(amax));
    if (tiled) {
      atomicMax(&tile_amax, amax);
      __syncthreads();
      amax = tile_amax;
    }
    own = measured_scale(__uint_as_float(amax), target.dtype, ScaleRule::pow2, 0);
    const View& out = by_row ? target.row_scales : target.column_scales;
    const int line = (by_row ? first_row : first_col) + index;
    if (out && (tiled ? index == 0 : line < out.cols)) {
      reinterpret_cast<float*>(
          out.data)[block_scale_index(target.layout, out.stride, line, by_row ? first_col : first_row)] =
          1 / own;
    }
    __syncthreads();
  }
};

// The registers hold only one part of a tile. So neighbouring blocks take the parts, and share their reads in
// the cache.
template <typename Producer>
__global__ void __launch_bounds__(kTileThreads,
                                  Producer::Access::kApproximate&& Producer::kParts == 1 ? 3 : 2)
    block_tile_kernel(const __grid_constant__ Producer producer, const __grid_constant__ BlockTarget target) {
  using Access = typename Producer::Access;
  constexpr int kParts = Producer::kParts;
  constexpr int kRows = kTile / kPassBands;  // of a thread
  __shared__ TransposeStage stage;
  __shared__ TileScales scales;
  const int thread = threadIdx.x;
  const int height = target.sums.rows;
  const int width = target.sums.cols / kParts;
  const int col_tiles = (width + kTile - 1) / kTile;
  const int part = block_from_last() % kParts;
  const int first_row = block_from_last() / kParts / col_tiles * kTile;
  const int first_col = block_from_last() / kParts % col_tiles * kTile;
  const int run = thread % kTileRuns;
  const bool inside = first_col + run * kRun < width;
  const int col = first_col + (inside ? run * kRun : 0);
  const auto band_of = [&](int r) { return r / kBand * kPassBands + thread / kTileRuns; };
  const auto row_of = [&](int r) { return band_of(r) * kBand + r % kBand; };

  const auto column = producer.column(col);
  typename Access::Raw held[kRows];
  Values sums[1] = {};
  // Compiled for each part, which so skips what only the other needs.
  const auto make = [&]<int kPart>() {
    constexpr int kInFlight = sizeof(typename Producer::Loaded) <= sizeof(uint4) ? kRows : kBand;
    typename Producer::Loaded loaded[kInFlight];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int i = 0; r % kInFlight == 0 && i < kInFlight; ++i)
        loaded[i] = producer.load(min(first_row + row_of(r + i), height - 1), col);
      Values values[kParts] = {};
      if (inside && first_row + row_of(r) < height)
        producer.compute(column, loaded[r % kInFlight], first_row + row_of(r), col, values);
#pragma unroll
      for (int i = 0; Producer::kColumnSums && i < kRun; ++i) sums[0][i] += values[kPart][i];
      held[r] = Access::pack(values[kPart]);
    }
  };
  part == 0 ? make.template operator()<0>() : make.template operator()<kParts - 1>();

  Values amaxes = {};
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    Values x;
    Access::unpack(held[r], x);
    float amax = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      amax = max_or_nan(amax, fabsf(x[i]));
      amaxes[i] = max_or_nan(amaxes[i], fabsf(x[i]));
    }
#pragma unroll
    for (int distance = kTileRuns / 2; distance > 0; distance /= 2)
      amax = max_or_nan(amax, __shfl_xor_sync(kWholeWarp, amax, distance));
    if (run == 0) scales.of_rows[row_of(r)] = amax;
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const float amax = max_or_nan(amaxes[i], __shfl_xor_sync(kWholeWarp, amaxes[i], kTileRuns));
    if (thread % kWarp < kTileRuns) scales.of_columns[thread / kWarp][run * kRun + i] = amax;
  }
  const int left = part * width + first_col;
  scales.settle(target, first_row, left);

  Values column_scales;
#pragma unroll
  for (int i = 0; i < kRun; ++i) column_scales[i] = scales.of_columns[0][run * kRun + i];
  uint2 codes[kBand];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    Values x;
    Access::unpack(held[r], x);
    codes[r % kBand] = target.encode(x, column_scales);
    if (r % kBand == kBand - 1) stage.put(run, band_of(r), codes);
    if (!target.rows || first_row + row_of(r) >= round_up(height, kFp8Multiple) || !inside) continue;
    const float s = scales.of_rows[row_of(r)];
    *reinterpret_cast<uint2*>(target.rows.at<uint8_t>(first_row + row_of(r), left + run * kRun)) =
        target.encode(x, {s, s, s, s, s, s, s, s});
  }
  __syncthreads();
  if (target.columns) {
    stage.flush(thread, target.columns, first_row + TransposeStage::first_word(thread) * kBand, left,
                width - first_col);
  }
  if (!Producer::kColumnSums || target.sums.partials == nullptr) return;
  __syncthreads();
  write_column_sums(stage, target.sums, sums, first_row / kTile, left);
}

// The values are rounded as `cast.x` would hold them. With two parts, each is a whole number of tiles wide.
template <typename Producer>
void produce_blocks(const Launch& launch, const Producer& producer, const BlockCast& cast,
                    const Tensor& column_sums = {}) {
  const BlockTarget target(launch, cast, column_sums);
  block_tile_kernel<<<target.sums.tiles(), kTileThreads, 0, launch.stream>>>(producer, target);
  target.sums.add_column_sums(launch, {.column_sums = column_sums});
}

// `produce`, and then the cast of its wide form if there is one. In BF16 the two are one pass.
template <typename Producer>
void produce(const Launch& launch, const Producer& producer, const CastOut& out, int64_t rows, int64_t cols,
             const BlockCast& then) {
  if constexpr (std::is_same_v<typename Producer::Access, Packed<DType::bf16>>) {
    if (then.x && (Producer::kParts == 1 || cols % kTile == 0))
      return produce_blocks(launch, producer, then, out.column_sums);
  }
  produce(launch, producer, out, rows, cols);
  if (then.x) run(launch, then);
}

}  // namespace quaver::cuda
