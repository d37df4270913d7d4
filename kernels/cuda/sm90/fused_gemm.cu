#include "kernels/cuda/sm90/fused_activation.cuh"
#include "kernels/cuda/sm90/fused_gemm.h"
#include "kernels/cuda/sm90/fused_softmax.cuh"
#include "kernels/cuda/sm90/tensor_products.cuh"

// The fused GEMM with one scale a tensor. The lean epilogues write FP8 of one type and nothing else, and have
// no dropout; the others look at their arguments.
namespace quaver::cuda::fused {
namespace {

struct ActivationArguments {
  CUtensorMap columns;
  ActivationInputs in;
  TileTarget target;
  bool prefetches = false;  // of x; only short products leave a box too little time for a load

  template <typename Op>
  ActivationArguments(const Launch& launch, const Op& op, const CastOut& out)
      : columns(columns_map(out.columns)), in(op), target(launch, out, op.x.rows, in.width) {}
};

// Writes a thread's share of a box, in each of kParts ranges of columns.
template <DType kType, int kParts, bool kLean>
class BoxWriter {
 public:
  __device__ BoxWriter(const ActivationArguments& args, const Team& team)
      : args_(args), team_(team), rows_(sink().rows, team.top(), team.left()), any_(sink()) {}

  __device__ void begin(int row, int col) {
    row_ = row;
    col_ = col;
    if (kLean) rows_.move_to(row, col);
  }

  __device__ void drop(int r, Values& values) const {
    if (!kLean) apply_dropout(args_.in.dropout, row_ + team_.top() + r, col_ + team_.left(), values);
  }

  // If lean, the values times `factor` are scaled already; else they are the true ones.
  __device__ void write(int r, int part, Values& values, float factor = 1) {
    const int offset = part * args_.in.width;
#pragma unroll
    for (float& value : values) value *= factor;
    if constexpr (kLean) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) amaxes_[i % 2] = max_or_nan(amaxes_[i % 2], fabsf(values[i]));
      codes_[part][r] = encode_run<kType == DType::e5m2>(values);
      rows_.store(r, offset, codes_[part][r]);
    } else {
      codes_[part][r] = any_.write(row_ + team_.top() + r, col_ + offset + team_.left(), values);
    }
  }

  // `sums` is optional.
  __device__ void end(Values* sums = nullptr) const {
    const bool sums_wanted = sums != nullptr && args_.target.partials != nullptr;
    if (!sink().columns && !sums_wanted) return;
    const float2 warp_sums = sums_wanted ? Team::warp_sums(*sums) : float2{};
    team_.await_stage();
#pragma unroll
    for (int part = 0; part < kParts; ++part) team_.stage_rows(part, codes_[part]);
    if (sums_wanted) team_.stage_sums(0, warp_sums);
    team_.publish();
#pragma unroll
    for (int part = 0; part < kParts && sink().columns; ++part)
      team_.send(args_.columns, part, row_, col_ + part * args_.in.width);
    if (sums_wanted)
      team_.write_sums(0, unscale_, args_.target.partials + int64_t{row_ / kTile} * args_.in.width + col_);
    __syncwarp();
  }

  __device__ void finish() const {
    if (!kLean) return any_.finish();
    if (sink().record_amax) raise_amax(&sink().slot->amax, max_or_nan(amaxes_[0], amaxes_[1]) * unscale_);
  }

  // What the epilogue must multiply its results by.
  __device__ static float scale(const ActivationArguments& args) {
    return kLean ? args.target.sink.slot->scale : 1;
  }

 private:
  __device__ const Sink& sink() const { return args_.target.sink; }

  const ActivationArguments& args_;
  const Team& team_;
  OwnBand<uint8_t> rows_;
  float unscale_ = kLean ? sink().slot->scale_inv : 1;
  float amaxes_[2] = {};
  SinkWriter<Bf16> any_;
  int row_ = 0, col_ = 0;
  uint2 codes_[kParts][kBand];
};

template <Activation kKind, bool kGated, bool kLean>
class ActivateEpilogue {
  using Writer = BoxWriter<DType::e4m3, 1, kLean>;

 public:
  using Arguments = ActivationArguments;
  static constexpr bool kStoresProduct = true;
  static constexpr bool kPaired = kGated;

  __device__ static float product_factor(const Arguments& /*args*/) { return 1; }

  __device__ ActivateEpilogue(const Arguments& args, const Team& team, const Tile& first)
      : in_(args.in), team_(team), writer_(args, team), factor_(Writer::scale(args) / 2) {
    if (!kGated) bias_ = in_.bias_at(first.col + team.left());
  }

  __device__ void run(const Tile& tile, const Tile& next, int half) {
#pragma unroll 1
    for (int box = 2 * half; box < 2 * half + 2; ++box) {
      uint4 loaded[kBand][2];
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        loaded[r][0] = load_shared(team_.place(box, r));
        if (kGated) loaded[r][1] = load_shared(team_.place(box + 2, r));
      }
      Values other;
      if (!kGated) {
        Bf16::unpack(bias_, other);
        bias_ = in_.bias_at(box_place(tile, next, box + 1).y + team_.left());
      }
      writer_.begin(tile.row(), tile.col + box * kBoxCols);
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        Values y;
        if (kGated) Bf16::unpack(loaded[r][1], other);
        activate_twice<kKind, kGated>(loaded[r][0], other, y);
        writer_.drop(r, y);
        writer_.write(r, 0, y, factor_);
      }
      writer_.end();
    }
  }

  __device__ void finish() const { writer_.finish(); }

 private:
  const ActivationInputs& in_;
  const Team& team_;
  Writer writer_;
  float factor_;
  uint4 bias_;
};

// The rows of x are called into registers a box early, and may be called into the cache a box before that.
// Any earlier, and the results in between would push them out again.
template <Activation kKind, bool kGated, DType kType, bool kLean>
class ActivateGradEpilogue {
  static constexpr int kParts = kGated ? 2 : 1;
  using Writer = BoxWriter<kType, kParts, kLean>;

 public:
  using Arguments = ActivationArguments;
  static constexpr bool kStoresProduct = false;
  static constexpr bool kPaired = false;

  // The gradient is linear in the product, which so takes the results' scale at no cost.
  __device__ static float product_factor(const Arguments& args) { return Writer::scale(args) / 2; }

  __device__ ActivateGradEpilogue(const Arguments& args, const Team& team, const Tile& first)
      : args_(args),
        team_(team),
        writer_(args, team),
        prefetch_(args.in, team),
        source_(args.in.x, team.top(), team.left()) {
    source_.move_to(first.row(), first.col);
#pragma unroll
    for (int r = 0; r < kBand; ++r) request(r);
    if (!kGated) bias_ = args.in.bias_at(first.col + team.left());
  }

  __device__ void run(const Tile& tile, const Tile& next, int half) {
#pragma unroll 1
    for (int box = 2 * half; box < 2 * half + 2; ++box) {
      const int2 upcoming = box_place(tile, next, box + 1);
      const int2 distant = box_place(tile, next, box + 2);
      uint4 product = load_shared(team_.place(box, 0));
      if (args_.prefetches) prefetch_(distant.x, distant.y);
      source_.move_to(upcoming.x, upcoming.y);
      Values other, sums;
      if (!kGated) {
        Bf16::unpack(bias_, other);
        bias_ = args_.in.bias_at(upcoming.y + team_.left());
      }
      writer_.begin(tile.row(), tile.col + box * kBoxCols);
#pragma unroll
      for (int r = 0; r < kBand; ++r) {
        Values grad, dx;
        Bf16::unpack(product, grad);
        if (r + 1 < kBand) product = load_shared(team_.place(box, r + 1));
        if (kGated) Bf16::unpack(x_[r][kParts - 1], other);
        const uint4 x = x_[r][0];
        request(r);
        __syncwarp();  // or else the assembler moves the request down to where its values are needed
        writer_.drop(r, grad);
        differentiate<kKind, kGated>(x, other, grad, dx);
#pragma unroll
        for (int i = 0; i < kRun; ++i) sums[i] = r == 0 ? dx[i] : sums[i] + dx[i];
        writer_.write(r, 0, dx);
        if (kGated) writer_.write(r, kParts - 1, grad);
      }
      writer_.end(kGated ? nullptr : &sums);
    }
  }

  __device__ void finish() const { writer_.finish(); }

 private:
  __device__ void request(int r) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) x_[r][part] = source_.load(r, part * args_.in.width);
  }

  const Arguments& args_;
  const Team& team_;
  Writer writer_;
  Prefetcher<kGated> prefetch_;
  OwnBand<uint16_t> source_;
  uint4 x_[kBand][kParts];
  uint4 bias_;
};

// Only stores the product.
struct PlainEpilogue {
  struct Arguments {};
  static constexpr bool kStoresProduct = true;
  static constexpr bool kPaired = false;

  __device__ static float product_factor(const Arguments& /*args*/) { return 1; }
  __device__ PlainEpilogue(const Arguments& /*args*/, const Team& /*team*/, const Tile& /*first*/) {}
  __device__ void run(const Tile& /*tile*/, const Tile& /*next*/, int /*half*/) const {}
  __device__ void finish() const {}
};

// Calls `body<kind, gated, lean>()`.
template <typename Activating, typename Body>
void with_compiled(const Gemm& gemm, const Activating& op, const CastOut& out, Body body) {
  const bool lean = out.rows && out.rows.dtype == gemm.a.data.dtype && !out.wide && !op.dropout.active();
  with_fusable(op, [&]<Activation kKind, bool kGated>() {
    lean ? body.template operator()<kKind, kGated, true>() : body.template operator()<kKind, kGated, false>();
  });
}

bool has_block_scales(const Gemm& op) { return op.b.layout != ScaleLayout::tensor; }

}  // namespace

void run(const Launch& launch, const Gemm& op) {
  start<TensorScaling, DType::e4m3, PlainEpilogue, true>(launch, op, {});
}

void run(const Launch& launch, const GemmActivate& op) {
  if (has_block_scales(op.gemm)) return run_blockwise(launch, op);
  const Activate& rest = op.activate;
  const ActivationArguments args(launch, rest, rest.y);
  with_compiled(op.gemm, rest, rest.y, [&]<Activation kKind, bool kGated, bool kLean>() {
    start<TensorScaling, DType::e4m3, ActivateEpilogue<kKind, kGated, kLean>>(launch, op.gemm, args);
  });
}

void run(const Launch& launch, const GemmActivateGrad& op) {
  using enum DType;
  if (has_block_scales(op.gemm)) return run_blockwise(launch, op);
  const ActivateGrad& rest = op.activate;
  ActivationArguments args(launch, rest, rest.dx);
  args.prefetches = op.gemm.a.reduced() < 2048;
  with_compiled(op.gemm, rest, rest.dx, [&]<Activation kKind, bool kGated, bool kLean>() {
    if (op.gemm.a.data.dtype == e5m2)
      return start<TensorScaling, e5m2, ActivateGradEpilogue<kKind, kGated, e5m2, kLean>>(launch, op.gemm,
                                                                                          args);
    start<TensorScaling, e4m3, ActivateGradEpilogue<kKind, kGated, e4m3, kLean>>(launch, op.gemm, args);
  });
  args.target.add_column_sums(launch, rest.dx);
}

void run(const Launch& launch, const GemmCrossEntropy& op) {
  has_block_scales(op.gemm) ? run_blockwise(launch, op) : run_cross_entropy<TensorScaling>(launch, op);
}

}  // namespace quaver::cuda::fused
