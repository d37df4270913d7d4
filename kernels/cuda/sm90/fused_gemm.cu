#include "kernels/choice/choice.h"
#include "kernels/cuda/common/gates.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/sm90/fused_gemm.cuh"
#include "kernels/cuda/sm90/fused_gemm.h"

// An epilogue has only two warps on each scheduler, so branches cost it dearly. Those of the activations
// are compiled for one kind, and for whole tiles alone. The lean ones also write FP8 of one type and nothing
// else, and have no dropout; the others look at their arguments.
namespace quaver::cuda::fused {
namespace {

struct ActivationArguments {
  TileTarget target;
  View x;  // what the gradient reads
  View bias;
  DropoutMask dropout;
  bool prefetches = false;  // of x; only short products leave a pass too little time for a load
};

// A thread's way through a tile: four passes, each over a band of rows in one run of columns.
template <DType kType, int kParts, bool kLean>
class PassWriter {
 public:
  __device__ PassWriter(const TileTarget& target, const Team& team)
      : target_(target),
        team_(team),
        scale_(target.sink.slot ? target.sink.slot->scale : 1),
        any_(target.sink) {}

  __device__ uint32_t top(int pass) const {
    return (pass % 2 * kPassBands + static_cast<uint32_t>(team_.thread) / kTileRuns) * kBand;
  }
  __device__ uint32_t col(int pass) const {
    return pass / 2 * kTile + static_cast<uint32_t>(team_.thread) % kTileRuns * kRun;
  }

  __device__ void begin(const Tile& tile, int pass) {
    row_ = tile.row() + top(pass);
    col_ = tile.col + col(pass);
    if (kLean) out_ = target_.sink.rows.at<uint8_t>(row_, col_);
  }

  __device__ void drop(const DropoutMask& mask, int r, Values& values) const {
    if (!kLean) apply_dropout(mask, row_ + r, col_, values);
  }

  __device__ void write(int r, int part, Values& values) {
    if constexpr (!kLean) {
      codes_[part][r] = any_.write(row_ + r, part * target_.cols + col_, values);
      return;
    }
    codes_[part][r] = quantize_run<kType == DType::e5m2>(values, scale_, amax_);
    *reinterpret_cast<uint2*>(out_ + (r * static_cast<int>(target_.sink.rows.stride) + part * target_.cols)) =
        codes_[part][r];
  }

  // The wait for the last flush comes as late as it can, when it is usually over.
  __device__ void end(const Tile& tile, int pass) const {
    if (!target_.sink.columns) return;
    if (kParts == 2 || pass % 2 == 0) team_.sync();
    stage_pass(team_, pass % 2 * kPassBands, codes_);
    if (kParts == 1 && pass % 2 == 0) return;
    team_.sync();
    flush_stage<kParts, true>(team_, target_, tile.row_tile, tile.col + pass / 2 * kTile,
                              pass % 2 * kPassBands);
  }

  __device__ void finish() const {
    if (!kLean) return any_.finish();
    if (target_.sink.record_amax) raise_amax(&target_.sink.slot->amax, amax_);
  }

 private:
  const TileTarget& target_;
  const Team& team_;
  float scale_;
  float amax_ = 0;
  SinkWriter<Bf16> any_;
  int row_ = 0, col_ = 0;
  uint8_t* out_ = nullptr;
  uint2 codes_[kParts][kBand];
};

template <Activation kKind, bool kGated, bool kLean>
class ActivateEpilogue {
 public:
  using Arguments = ActivationArguments;
  static constexpr bool kStoresProduct = true;

  __device__ ActivateEpilogue(const Arguments& args, const Team& team, const Tile& /*first*/)
      : args_(args), writer_(args.target, team) {}

  __device__ void run(const Tile& tile, const Tile& /*next*/) {
#pragma unroll 1
    for (int pass = 0; pass < (kGated ? 2 : 4); ++pass) {
      Values other;  // the gate's other factor, or else the bias
      if (!kGated) load_vector<Bf16>(args_.bias, tile.col + writer_.col(pass), other);
      writer_.begin(tile, pass);
      uint4 loaded[kBand][2];
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        loaded[r][0] = tile.load(writer_.top(pass) + r, writer_.col(pass));
        if (kGated) loaded[r][1] = tile.load(writer_.top(pass) + r, writer_.col(pass) + kTile);
      }
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        Values z;
        Bf16::unpack(loaded[r][0], z);
        if (kGated) Bf16::unpack(loaded[r][1], other);
#pragma unroll
        for (int i = 0; i < kRun; ++i)
          z[i] = kGated ? activate<kKind, true>(z[i]).value * other[i]
                        : activate<kKind, true>(z[i] + other[i]).value;
        writer_.drop(args_.dropout, r, z);
        writer_.write(r, 0, z);
      }
      writer_.end(tile, pass);
    }
  }

  __device__ void finish() const { writer_.finish(); }

 private:
  const Arguments& args_;
  PassWriter<DType::e4m3, 1, kLean> writer_;
};

// The rows of x are called into registers a pass early, and may be called into the cache a pass before that.
// Any earlier, and the results in between would push them out again.
template <Activation kKind, bool kGated, DType kType, bool kLean>
class ActivateGradEpilogue {
 public:
  using Arguments = ActivationArguments;
  static constexpr bool kStoresProduct = false;

  __device__ ActivateGradEpilogue(const Arguments& args, const Team& team, const Tile& first)
      : args_(args), team_(team), writer_(args.target, team) {
#pragma unroll
    for (int r = 0; r < kBand; ++r) request(source(first, 0), r);
    request_bias(first, 0);
  }

  __device__ void run(const Tile& tile, const Tile& next) {
    Values sums[1] = {};
#pragma unroll 1
    for (int pass = 0; pass < 4; ++pass) {
      if (args_.prefetches) prefetch(either(pass < 2, tile, next), (pass + 2) % 4);
      const Tile later = either(pass < 3, tile, next);
      const uint16_t* upcoming = source(later, (pass + 1) % 4);
      Values other;  // the gate's other factor, or else the bias
      if (!kGated) Bf16::unpack(bias_, other);
      request_bias(later, (pass + 1) % 4);
      writer_.begin(tile, pass);
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        Values z, grad;
        Bf16::unpack(x_[r][0], z);
        if (kGated) Bf16::unpack(x_[r][kParts - 1], other);
        request(upcoming, r);
        __syncwarp();  // or else the assembler moves the request down to where its values are needed
        Bf16::unpack(tile.load(writer_.top(pass) + r, writer_.col(pass)), grad);
        writer_.drop(args_.dropout, r, grad);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const Activated f = activate<kKind, true>(kGated ? z[i] : z[i] + other[i]);
          z[i] = grad[i] * f.slope * (kGated ? other[i] : 1);
          grad[i] *= f.value;
          sums[0][i] += z[i];
        }
        writer_.write(r, 0, z);
        if (kGated) writer_.write(r, kParts - 1, grad);
      }
      writer_.end(tile, pass);
      if (kGated || pass % 2 == 0 || args_.target.partials == nullptr) continue;
      team_.sync();
      write_column_sums(team_, args_.target, sums, tile.row_tile, tile.col + pass / 2 * kTile);
#pragma unroll
      for (float& sum : sums[0]) sum = 0;
    }
  }

  __device__ void finish() const { writer_.finish(); }

 private:
  static constexpr int kParts = kGated ? 2 : 1;

  // A choice between references would put both tiles in local memory.
  __device__ static Tile either(bool first, Tile a, Tile b) {
    return {first ? a.row_tile : b.row_tile, first ? a.col : b.col, a.product};
  }

  __device__ const uint16_t* source(Tile tile, int pass) const {
    return args_.x.at<uint16_t>(tile.row() + writer_.top(pass), tile.col + writer_.col(pass));
  }

  // A thread takes 64 columns of one of the pass's 64 rows.
  __device__ void prefetch(const Tile& tile, int pass) const {
    const int thread = team_.thread;
    if (thread >= kParts * kTile) return;
    const int row = tile.row() + pass % 2 * 64 + thread % kTile / 2;
    const int col = tile.col + pass / 2 * kTile + thread % 2 * 64 + thread / kTile * args_.target.cols;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(args_.x.at<uint16_t>(row, col)));
  }

  __device__ void request_bias(const Tile& tile, int pass) {
    if (!kGated && args_.bias) bias_ = Bf16::load(args_.bias, 0, tile.col + writer_.col(pass));
  }

  __device__ void request(const uint16_t* band, int r) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      x_[r][part] = __ldcs(reinterpret_cast<const uint4*>(
          band + (r * static_cast<int>(args_.x.stride) + part * args_.target.cols)));
    }
  }

  const Arguments& args_;
  const Team& team_;
  PassWriter<kType, kParts, kLean> writer_;
  uint4 x_[kBand][kParts];
  uint4 bias_ = {};
};

// Leaves each row's softmax denominator over each 128 columns.
class SoftmaxEpilogue {
 public:
  struct Arguments {
    float2* partial_sums;  // [column tiles of 128, rows]
    int rows;
    int vocab;
  };
  static constexpr bool kStoresProduct = true;

  __device__ SoftmaxEpilogue(const Arguments& args, const Team& team, const Tile& /*first*/)
      : args_(args), team_(team) {}

  // A thread takes one row of one half, 32 columns at a time.
  __device__ void run(const Tile& tile, const Tile& /*next*/) const {
    const int row = tile.row() + team_.thread % kTile;
    const int offset = team_.thread / kTile * kTile;
    const int valid = args_.vocab - tile.col - offset;
    if (row >= args_.rows || valid <= 0) return;
    SoftmaxSum total;
#pragma unroll 1
    for (int first = 0; first < kTile; first += 4 * kRun) {
      Values logits[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        Bf16::unpack(tile.load(team_.thread % kTile, offset + first + i * kRun), logits[i]);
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
    args_.partial_sums[int64_t{(tile.col + offset) / kTile} * args_.rows + row] = {total.largest, total.sum};
  }

  __device__ void finish() const {}

 private:
  const Arguments& args_;
  const Team& team_;
};

// Only stores the product.
struct PlainEpilogue {
  struct Arguments {};
  static constexpr bool kStoresProduct = true;

  __device__ PlainEpilogue(const Arguments& /*args*/, const Team& /*team*/, const Tile& /*first*/) {}
  __device__ void run(const Tile& /*tile*/, const Tile& /*next*/) const {}
  __device__ void finish() const {}
};

// Calls `body<kind, gated, lean>()`.
template <typename Activating, typename Body>
void with_compiled(const Gemm& gemm, const Activating& op, const CastOut& out, Body body) {
  const bool lean = out.rows && out.rows.dtype == gemm.a.data.dtype && !out.wide && !op.dropout.active();
  with_activation(op.kind, [&]<typename Kind>(Kind) {
    const auto with_gate = [&]<bool kGated>() {
      if constexpr (is_fusable(Kind::value, kGated)) {
        lean ? body.template operator()<Kind::value, kGated, true>()
             : body.template operator()<Kind::value, kGated, false>();
      }
    };
    op.gated ? with_gate.template operator()<true>() : with_gate.template operator()<false>();
  });
}

}  // namespace

void run(const Launch& launch, const Gemm& op) { start<DType::e4m3, PlainEpilogue, true>(launch, op, {}); }

void run(const Launch& launch, const GemmActivate& op) {
  const Activate& rest = op.activate;
  const ActivationArguments args{{launch, rest.y, rest.x.rows, rest.x.cols / (rest.gated ? 2 : 1)},
                                 rest.x,
                                 rest.bias,
                                 rest.dropout.mask()};
  with_compiled(op.gemm, rest, rest.y, [&]<Activation kKind, bool kGated, bool kLean>() {
    start<DType::e4m3, ActivateEpilogue<kKind, kGated, kLean>>(launch, op.gemm, args, kGated);
  });
}

void run(const Launch& launch, const GemmActivateGrad& op) {
  using enum DType;
  const ActivateGrad& rest = op.activate;
  const ActivationArguments args{{launch, rest.dx, rest.dy.rows, rest.dy.cols},
                                 rest.x,
                                 rest.bias,
                                 rest.dropout.mask(),
                                 op.gemm.a.reduced() < 2048};
  with_compiled(op.gemm, rest, rest.dx, [&]<Activation kKind, bool kGated, bool kLean>() {
    if (op.gemm.a.data.dtype == e5m2)
      return start<e5m2, ActivateGradEpilogue<kKind, kGated, e5m2, kLean>>(launch, op.gemm, args);
    start<e4m3, ActivateGradEpilogue<kKind, kGated, e4m3, kLean>>(launch, op.gemm, args);
  });
  args.target.add_column_sums(launch, rest.dx);
}

void run(const Launch& launch, const GemmCrossEntropy& op) {
  auto* partial_sums = launch.scratch.as<float2>();
  const auto vocab = static_cast<int>(op.loss.vocab);
  const SoftmaxEpilogue::Arguments args{partial_sums, static_cast<int>(op.gemm.out.rows), vocab};
  op.gemm.bias ? start<DType::e4m3, SoftmaxEpilogue, true>(launch, op.gemm, args)
               : start<DType::e4m3, SoftmaxEpilogue>(launch, op.gemm, args);
  finish_cross_entropy(launch, op.loss, partial_sums, static_cast<int>(ceil_div(vocab, kTile)));
}

}  // namespace quaver::cuda::fused
