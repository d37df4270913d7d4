#pragma once

#include "kernels/cuda/common/sink.cuh"

// Runs an element-wise producer over tiles of 128 x 128, and writes its values in every form of a
// CastOut in the same pass. Beside ProducerBase's members, a producer has:
//   Loaded load(row, col), which only issues loads;
//   compute(column, loaded, row, col, values[kParts]).
namespace quaver::cuda {

constexpr int kTile = 128;
constexpr int kTileThreads = 256;
constexpr int kTileRuns = kTile / kRun;
constexpr int kTileBands = kTile / kBand;
constexpr int kPassBands = kTileThreads / kTileRuns;  // the bands that the threads cover at once

template <typename AccessType>
struct ProducerBase {
  using Access = AccessType;
  // The column ranges that it writes side by side: 2 for the gradients of a gate and its other factor.
  static constexpr int kParts = 1;
  static constexpr bool kColumnSums = true;  // whether it may be asked for them
  static constexpr bool kOftenLean = false;  // it gets kernels for the lean case; see produce_tile
  static constexpr int kRowsInFlight = kBand;
  static constexpr int kResidentBlocks = Access::kApproximate ? 3 : 1;

  // The constants of a run of columns.
  struct NoConstants {};
  __device__ NoConstants column(int /*col*/) const { return {}; }
};

// Where the tiles of a matrix go. `cols` is the width of one part.
struct TileTarget {
  Sink sink;
  int rows = 0;
  int cols = 0;
  float* partials = nullptr;  // [row tiles, parts * cols] column sums, if they are wanted

  TileTarget() = default;
  TileTarget(const Launch& launch, const CastOut& out, int64_t height, int64_t width)
      : sink(out),
        rows(static_cast<int>(height)),
        cols(static_cast<int>(width)),
        partials(out.column_sums ? launch.scratch.as<float>() : nullptr) {}

  int tiles() const { return static_cast<int>(ceil_div(rows, kTile) * ceil_div(cols, kTile)); }

  // Call it after the kernel.
  void add_column_sums(const Launch& launch, const CastOut& out) const {
    add_partial_sums(launch, {partials,
                              static_cast<int>(ceil_div(rows, kTile)),
                              static_cast<int>(out.column_sums.cols),
                              {out.column_sums.as<float>()}});
  }
};

// FP8 codes on their way to the transposed form: 32 words a column, each a band of rows. The words are
// permuted by column, so that neither the writes nor the reads conflict in a bank.
class TransposeStage {
 public:
  __device__ void put(int run, int word, const uint2 (&codes)[kBand]) {
    for_each_column(codes,
                    [&](int i, uint32_t column) { words_[run * kRun + i][word ^ (2 * run)] = column; });
  }

  // A thread writes the four words from `first_word(thread)` of several columns, below column `cols`. They
  // go to rows `first_col` on of the transposed form, as the bytes from `row`.
  __device__ static int first_word(int thread) { return thread % 8 * 4; }
  __device__ void flush(uint32_t thread, const View& columns, int row, int first_col, int cols) const {
    constexpr int kColsApart = kTileThreads / 8;
    if (row >= columns.cols) return;
    uint8_t* out = columns.at<uint8_t>(first_col + static_cast<int>(thread / 8), row);
#pragma unroll
    for (int i = 0; i < kTile / kColsApart; ++i, out += kColsApart * columns.stride) {
      const uint32_t col = i * kColsApart + thread / 8;
      const uint32_t run = col / kRun;
      uint4 bytes = *reinterpret_cast<const uint4*>(&words_[col][thread % 8 * 4 ^ (2 * run & ~3U)]);
      if (run % 2 != 0) bytes = {bytes.z, bytes.w, bytes.x, bytes.y};
      if (static_cast<int>(col) < cols) *reinterpret_cast<uint4*>(out) = bytes;
    }
  }

  // Between tiles its memory serves the column sums.
  __device__ float* as_floats() { return reinterpret_cast<float*>(words_); }

 private:
  alignas(16) uint32_t words_[kTile][kTileBands];
};

template <int kParts>
__device__ void write_column_sums(TransposeStage& stage, const TileTarget& target,
                                  const Values (&sums)[kParts], int tile_row, int first_col) {
  const int thread = threadIdx.x;
  constexpr int kWarps = kTileThreads / kWarp;
  float* warp_sums = stage.as_floats();  // [kWarps, kParts, kTile]
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    // The two halves of a warp hold the same columns, and each collects half of them.
    const bool upper = thread % kWarp >= kTileRuns;
    float both[kRun / 2];
#pragma unroll
    for (int i = 0; i < kRun / 2; ++i) {
      both[i] = (upper ? sums[part][4 + i] : sums[part][i]) +
                __shfl_xor_sync(kWholeWarp, upper ? sums[part][i] : sums[part][4 + i], kTileRuns);
    }
    float* own = warp_sums + (thread / kWarp * kParts + part) * kTile + thread % kTileRuns * kRun + upper * 4;
    *reinterpret_cast<float4*>(own) = {both[0], both[1], both[2], both[3]};
  }
  __syncthreads();
  const int part = thread / kTile;
  const int col = first_col + thread % kTile;
  if (part < kParts && col < target.cols) {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += warp_sums[warp * kParts * kTile + thread];
    target.partials[(int64_t{tile_row} * kParts + part) * target.cols + col] = sum;
  }
}

// For a block of kTileThreads that takes one tile, by its index in row order. In the lean case all tiles are
// whole, and the forms are both FP8 ones in E5M2, as a gradient's mostly are. It then needs no bounds
// and no branches on the forms.
template <bool kLean = false, typename Producer>
__device__ void produce_tile(const Producer& producer, const TileTarget& target, int index) {
  __shared__ TransposeStage stage;
  const int thread = threadIdx.x;
  const int col_tiles = (target.cols + kTile - 1) / kTile;
  const int tile_row = index / col_tiles;
  const int first_col = index % col_tiles * kTile;
  SinkWriter<typename Producer::Access> writer(target.sink);
  constexpr int kParts = Producer::kParts;
  constexpr int kInFlight = Producer::kRowsInFlight;
  const int run = thread % kTileRuns;
  const bool inside = kLean || first_col + run * kRun < target.cols;
  const int col = first_col + (inside ? run * kRun : 0);
  const auto column = producer.column(col);
  Values sums[kParts] = {};

#pragma unroll 1
  for (int first_band = 0; first_band < kTileBands; first_band += kPassBands) {
    const int band = first_band + thread / kTileRuns;
    const int top = tile_row * kTile + band * kBand;
    typename Producer::Loaded loaded[kInFlight];
    uint2 codes[kParts][kBand] = {};
#pragma unroll
    for (int r = 0; r < kBand; ++r) {
#pragma unroll
      for (int i = 0; r % kInFlight == 0 && i < kInFlight; ++i)
        loaded[i] = producer.load(kLean ? top + r + i : min(top + r + i, target.rows - 1), col);
      if (!kLean && (!inside || top + r >= target.rows)) continue;
      Values values[kParts];
      producer.compute(column, loaded[r % kInFlight], top + r, col, values);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
#pragma unroll
        for (int i = 0; Producer::kColumnSums && i < kRun; ++i) sums[part][i] += values[part][i];
        const int left = part * target.cols + col;
        codes[part][r] = kLean ? writer.write_e5m2(top + r, left, values[part])
                               : writer.write(top + r, left, values[part]);
      }
    }
    if (!kLean && !target.sink.columns) continue;
      // The stage holds both passes of one part, or one pass of two.
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      stage.put(run, kParts == 1 ? band : part * kPassBands + band - first_band, codes[part]);
    if (kParts == 1 && first_band == 0) continue;
    __syncthreads();
    const int word = TransposeStage::first_word(thread);
    const int part = kParts == 1 ? 0 : word / kPassBands;
    const int row = tile_row * kTile + (kParts == 1 ? word : first_band + word % kPassBands) * kBand;
    stage.flush(thread, target.sink.columns, row, part * target.cols + first_col, target.cols - first_col);
    __syncthreads();
  }
  writer.finish();
  if (Producer::kColumnSums && target.partials != nullptr)
    write_column_sums(stage, target, sums, tile_row, first_col);
}

template <bool kLean, typename Producer>
__global__ void __launch_bounds__(kTileThreads, Producer::kResidentBlocks)
    tile_kernel(const __grid_constant__ Producer producer, const __grid_constant__ TileTarget target) {
  produce_tile<kLean>(producer, target, block_from_last());
}

// With two parts, `cols` must be a multiple of kRun.
template <typename Producer>
void produce(const Launch& launch, const Producer& producer, const CastOut& out, int64_t rows, int64_t cols) {
  const TileTarget target(launch, out, rows, cols);
  auto* kernel = tile_kernel<false, Producer>;
  if constexpr (Producer::kOftenLean && std::is_same_v<typename Producer::Access, Packed<DType::bf16>>) {
    if (rows % kTile == 0 && cols % kTile == 0 && !out.wide && out.rows && out.columns && target.sink.e5m2)
      kernel = tile_kernel<true, Producer>;
  }
  kernel<<<target.tiles(), kTileThreads, 0, launch.stream>>>(producer, target);
  target.add_column_sums(launch, out);
}

}  // namespace quaver::cuda
