#pragma once

#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/sm90/dealing.cuh"

// The tiles of the fused GEMM, and their order. A tile has 128 rows, and two halves of 128 columns.
namespace quaver::cuda::fused {

constexpr int kDepth = kSwizzleBytes;  // of a step, along the reduced dimension
constexpr int kBoxBytes = kTile * kSwizzleBytes;
constexpr int kBoxCols = kSwizzleBytes / 2;       // of BF16
constexpr int kTeamWarps = kTileThreads / kWarp;  // of the multipliers, and of the epilogue

using Bf16 = Packed<DType::bf16>;

// Divides by multiplying, since the warp that finds a tile's place keeps the tensor cores waiting. It is
// exact while the product of dividend and divisor is below 2^40.
struct Divisor {
  int value;
  uint64_t inverse = ((uint64_t{1} << 40) + value - 1) / value;

  __device__ int divide(int dividend) const {
    return static_cast<int>(static_cast<uint32_t>(dividend) * inverse >> 40);
  }
};

struct Tile {
  int row_tile;
  int col;

  __device__ int row() const { return row_tile * kTile; }
};

// Tiles are taken down a band of row pairs before moving right, so that a stays in L2. The two blocks of a
// cluster take a pair, with the same columns.
struct TileOrder {
  Divisor band;          // the pairs of tiles in a whole one
  Divisor band_rows[2];  // the row pairs of a whole one, and of a last one that is not
  int whole_bands;
  int tile_cols;        // columns from one tile to the next
  int half_offset;      // columns from a tile's first half to its second
  UnitCounter counter;  // of pairs of tiles

  __device__ int pairs() const { return counter.units; }
  __device__ static int first() { return blockIdx.x / 2; }

  // Past the end it gives the last.
  __device__ Tile at(int index) const {
    index = min(index, pairs() - 1);
    const int own_band = band.divide(index);
    const int within = index - own_band * band.value;
    const Divisor& rows = band_rows[own_band < whole_bands ? 0 : 1];
    const int col_tile = rows.divide(within);
    const int pair = own_band * band_rows[0].value + within - col_tile * rows.value;
    return {2 * pair + static_cast<int>(blockIdx.x % 2), col_tile * tile_cols};
  }
};

}  // namespace quaver::cuda::fused
