#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/fused_gemm.cuh"
#include "kernels/cuda/fused_gemm.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/softmax.cuh"

namespace quaver::cuda::fused {
namespace {

// Calls `body(first column, its offset in the tile)` for each half that holds part of the target.
template <typename Body>
__device__ void for_each_half(const Tile& tile, const TileTarget& target, Body body) {
#pragma unroll 1
  for (int offset = 0; offset < 2 * kTile && tile.col + offset < target.cols; offset += kTile)
    body(tile.col + offset, offset);
}

template <bool kGated>
constexpr ActivationFeatures kFeatures{.gated = kGated, .bias = !kGated, .dropout = false};

template <bool kGated>
struct ActivateEpilogue : EpilogueBase {
  static constexpr bool kPairedHalves = kGated;
  using Producer = ActivationForward<Bf16, kFeatures<kGated>>;
  Producer producer;

  __device__ void run(const auto& team, const Tile& tile, SinkWriter<Bf16>& writer) const {
    const auto load = [&](int row, int col) {
      typename Producer::Loaded loaded;
      loaded.x[0] = tile.load(row, col - tile.col);
      if (kGated) loaded.x[kGated] = tile.load(row, col - tile.col + kTile);
      return loaded;
    };
    if (kGated) return produce_tile(producer, team, target, writer, tile.row_tile, tile.col, load);
    for_each_half(tile, target, [&](int col, int) {
      produce_tile(producer, team, target, writer, tile.row_tile, col, load);
    });
  }
};

template <bool kGated>
struct ActivateGradEpilogue : EpilogueBase {
  static constexpr bool kStoresProduct = false;
  using Inner = ActivationBackward<Bf16, kFeatures<kGated>>;

  // It reads dy only when it computes, to leave the registers to loads that take longer.
  struct Producer : ProducerBase<Bf16> {
    static constexpr int kParts = Inner::kParts;
    static constexpr bool kColumnSums = Inner::kColumnSums;
    static constexpr int kRowsInFlight = kGated ? 2 : kBand;
    using Loaded = Inner::Loaded;
    const Inner& inner;
    const Tile& tile;

    __device__ auto column(int col) const { return inner.column(col); }
    __device__ void compute(const Inner::Column& column, Loaded loaded, int row, int col,
                            Values (&dz)[kParts]) const {
      loaded.dy = tile.load(row, col - tile.col);
      inner.compute(column, loaded, row, col, dz);
    }
  };
  Inner inner;

  __device__ void prefetch(const Args& args, const Tile& tile) const {
    tile.for_each_box(args, [&](int col, int) {
      prefetch_box(args.wide, tile.row(), col);
      if (kGated) prefetch_box(args.wide, tile.row(), target.cols + col);
    });
  }

  __device__ void run(const auto& team, const Tile& tile, SinkWriter<Bf16>& writer) const {
    for_each_half(tile, target, [&](int first_col, int) {
      produce_tile(Producer{{}, inner, tile}, team, target, writer, tile.row_tile, first_col,
                   [&](int row, int col) { return inner.load_x(row, col); });
    });
  }
};

// Leaves each row's softmax denominator over each 128 columns; `target.cols` is the vocabulary.
struct SoftmaxEpilogue : EpilogueBase {
  float2* partial_sums;  // [column tiles of 128, rows]

  // A thread takes one row of one half, 32 columns at a time.
  __device__ void run(const auto& team, const Tile& tile, SinkWriter<Bf16>& /*writer*/) const {
    const int row = tile.row() + team.thread % kTile;
    const int offset = team.thread / kTile * kTile;
    const int valid = target.cols - tile.col - offset;
    if (row >= target.rows || valid <= 0) return;
    SoftmaxSum total;
#pragma unroll 1
    for (int first = 0; first < kTile; first += 4 * kRun) {
      Values logits[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) Bf16::unpack(tile.load(row, offset + first + i * kRun), logits[i]);
      if (valid < kTile) {
#pragma unroll
        for (int i = 0; i < 4 * kRun; ++i) {
          if (first + i >= valid) logits[i / kRun][i % kRun] = -INFINITY;
        }
      }
      float largest = total.largest;
#pragma unroll
      for (int i = 0; i < 4 * kRun; ++i) largest = fmaxf(largest, logits[i / kRun][i % kRun]);
      float sums[4] = {total.sum * power_of_two((total.largest - largest) * kLog2E)};
#pragma unroll
      for (int i = 0; i < 4 * kRun; ++i)
        sums[i % 4] += power_of_two(logits[i / kRun][i % kRun] * kLog2E - largest * kLog2E);
      total = {largest, sums[0] + sums[1] + sums[2] + sums[3]};
    }
    partial_sums[int64_t{(tile.col + offset) / kTile} * target.rows + row] = {total.largest, total.sum};
  }
};

bool is_packed_bf16(const Tensor& tensor) {
  return !tensor || (tensor.dtype == DType::bf16 && View(tensor).packed);
}

bool takes_product(const Gemm& op) {
  return op.fast_accumulation && op.b.data.dtype == DType::e4m3 && op.b.layout == ScaleLayout::tensor &&
         !op.accumulate && !op.bias && is_packed_bf16(op.out);
}

template <typename Op>
bool takes_activation(const Gemm& gemm, const Op& op, const CastOut& out) {
  return takes_product(gemm) && op.x.rows == gemm.out.rows && !op.dropout.active() &&
         !(op.gated && (op.bias || out.column_sums)) && is_packed_bf16(op.x) && is_packed_bf16(op.bias) &&
         is_packed_bf16(out.wide);
}

template <typename Epilogue>
void start_for_type(const Launch& launch, const Gemm& op, const Tensor& wide, const Epilogue& epilogue) {
  op.a.data.dtype == DType::e4m3 ? start<DType::e4m3>(launch, op, wide, epilogue)
                                 : start<DType::e5m2>(launch, op, wide, epilogue);
}

}  // namespace

bool takes(const GemmActivate& op) {
  return takes_activation(op.gemm, op.activate, op.activate.y) && op.gemm.a.data.dtype == DType::e4m3;
}

bool takes(const GemmActivateGrad& op) { return takes_activation(op.gemm, op.activate, op.activate.dx); }

bool takes(const GemmCrossEntropy& op) {
  return takes_product(op.gemm) && op.gemm.a.data.dtype == DType::e4m3;
}

void run(const Launch& launch, const GemmActivate& op) {
  const auto in = ActivationInput::of(op.activate);
  const TileTarget target(launch, op.activate.y, op.gemm.out.rows, in.x[0].cols);
  if (op.activate.gated)
    return start<DType::e4m3>(launch, op.gemm, op.gemm.out, ActivateEpilogue<true>{{target}, {{{}, in}}});
  start<DType::e4m3>(launch, op.gemm, op.gemm.out, ActivateEpilogue<false>{{target}, {{{}, in}}});
}

void run(const Launch& launch, const GemmActivateGrad& op) {
  const auto in = ActivationInput::of(op.activate);
  const TileTarget target(launch, op.activate.dx, op.gemm.out.rows, op.gemm.out.cols);
  if (op.activate.gated) {
    start_for_type(launch, op.gemm, op.activate.x, ActivateGradEpilogue<true>{{target}, {{{}, in}}});
  } else {
    start_for_type(launch, op.gemm, op.activate.x, ActivateGradEpilogue<false>{{target}, {{{}, in}}});
  }
  target.add_column_sums(launch, op.activate.dx);
}

void run(const Launch& launch, const GemmCrossEntropy& op) {
  auto* partial_sums = launch.scratch.as<float2>();
  const TileTarget target(launch, {}, op.gemm.out.rows, op.loss.vocab);
  start<DType::e4m3>(launch, op.gemm, op.gemm.out, SoftmaxEpilogue{{target}, partial_sums});
  finish_cross_entropy(launch, op.loss, partial_sums, static_cast<int>(ceil_div(op.loss.vocab, kTile)));
}

}  // namespace quaver::cuda::fused
