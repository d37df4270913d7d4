#include "kernels/cuda/common/block_tiles.cuh"
#include "kernels/cuda/common/gates.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

// z = x + bias, as the activation's input and, if gated, the other factor.
struct ActivationInput {
  View x[2];
  View bias[2];
  Activation kind;
  DropoutMask dropout;

  // From an Activate or an ActivateGrad.
  template <typename Op>
  static ActivationInput of(const Op& op) {
    ActivationInput in{.kind = op.kind, .dropout = op.dropout.mask()};
    const int64_t width = op.gated ? op.x.cols / 2 : op.x.cols;
    for (int half = 0; half < (op.gated ? 2 : 1); ++half) {
      in.x[half] = op.x.col_range(half * width, width);
      in.bias[half] = op.bias.col_range(half * width, width);
    }
    return in;
  }
};

template <typename Access, bool kGated>
struct ActivationProducer : ProducerBase<Access> {
  static constexpr int kHalves = kGated ? 2 : 1;
  struct Column {
    typename Access::Raw bias[kHalves];
  };
  struct Loaded {
    typename Access::Raw x[kHalves];
    typename Access::Raw dy;
  };
  ActivationInput in;
  View dy;

  __device__ Column column(int col) const {
    Column result{};
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      if (in.bias[0]) result.bias[half] = Access::load(in.bias[half], 0, col);
    }
    return result;
  }

  __device__ Loaded load_x(int row, int col) const {
    Loaded loaded;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) loaded.x[half] = Access::load(in.x[half], row, col);
    return loaded;
  }

  __device__ static void add_bias(const Column& column, const Loaded& loaded, Values (&z)[kHalves]) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      Values bias;
      Access::unpack(column.bias[half], bias);
      Access::unpack(loaded.x[half], z[half]);
#pragma unroll
      for (int i = 0; i < kRun; ++i) z[half][i] += bias[i];
    }
  }
};

template <typename Access, bool kGated>
struct ActivationForward : ActivationProducer<Access, kGated> {
  using Base = ActivationProducer<Access, kGated>;
  static constexpr bool kColumnSums = false;

  __device__ auto load(int row, int col) const { return this->load_x(row, col); }

  __device__ void compute(const Base::Column& column, const Base::Loaded& loaded, int row, int col,
                          Values (&y)[1]) const {
    Values z[Base::kHalves];
    Base::add_bias(column, loaded, z);
    with_activation(this->in.kind, [&](auto kind) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        y[0][i] = activate<kind.value, Access::kApproximate>(z[0][i]).value * (kGated ? z[kGated][i] : 1);
      }
    });
    apply_dropout(this->in.dropout, row, col, y[0]);
  }
};

// With `kOnly` 0 or 1 it writes just that half of a gated gradient, for widths that are not whole runs.
template <typename Access, bool kGated, int kOnly = -1>
struct ActivationBackward : ActivationProducer<Access, kGated> {
  using Base = ActivationProducer<Access, kGated>;
  static constexpr int kParts = kGated && kOnly < 0 ? 2 : 1;
  static constexpr int kResidentBlocks = kGated && Access::kApproximate ? 2 : Base::kResidentBlocks;

  __device__ auto load(int row, int col) const {
    typename Base::Loaded loaded = this->load_x(row, col);
    loaded.dy = Access::load(this->dy, row, col);
    return loaded;
  }

  __device__ void compute(const Base::Column& column, const Base::Loaded& loaded, int row, int col,
                          Values (&dz)[kParts]) const {
    Values z[Base::kHalves];
    Values grad;
    Base::add_bias(column, loaded, z);
    Access::unpack(loaded.dy, grad);
    apply_dropout(this->in.dropout, row, col, grad);
    with_activation(this->in.kind, [&](auto kind) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const Activated f = activate<kind.value, Access::kApproximate>(z[0][i]);
        if (kOnly != 1) dz[0][i] = grad[i] * f.slope * (kGated ? z[kGated][i] : 1);
        if (kGated && kOnly != 0) dz[kParts - 1][i] = grad[i] * f.value;
      }
    });
  }
};

// One half of a gated gradient. It has no FP8 form, as those need whole runs.
template <int kHalf>
void produce_half(const Launch& launch, const ActivateGrad& op, const ActivationInput& in) {
  const int64_t width = op.dy.cols;
  const CastOut out{.wide = op.dx.wide.col_range(kHalf * width, width),
                    .column_sums = op.dx.column_sums.col_range(kHalf * width, width)};
  produce(launch, ActivationBackward<Loose, true, kHalf>{{{}, in, op.dy}}, out, op.dy.rows, width);
}

}  // namespace

void run(const Launch& launch, const Activate& op) {
  const auto in = ActivationInput::of(op);
  with_access({in.x[0], in.x[1], in.bias[0], in.bias[1], op.y.wide}, [&]<typename Access>(Access) {
    if (op.gated)
      return produce(launch, ActivationForward<Access, true>{{{}, in}}, op.y, op.x.rows, in.x[0].cols,
                     op.then);
    produce(launch, ActivationForward<Access, false>{{{}, in}}, op.y, op.x.rows, in.x[0].cols, op.then);
  });
}

void run(const Launch& launch, const ActivateGrad& op) {
  const auto in = ActivationInput::of(op);
  if (op.gated && op.dy.cols % kRun != 0) {
    produce_half<0>(launch, op, in);
    return produce_half<1>(launch, op, in);
  }
  with_access({in.x[0], in.x[1], in.bias[0], in.bias[1], op.dy, op.dx.wide}, [&]<typename Access>(Access) {
    if (op.gated)
      return produce(launch, ActivationBackward<Access, true>{{{}, in, op.dy}}, op.dx, op.dy.rows, op.dy.cols,
                     op.then);
    produce(launch, ActivationBackward<Access, false>{{{}, in, op.dy}}, op.dx, op.dy.rows, op.dy.cols,
            op.then);
  });
}

}  // namespace quaver::cuda
