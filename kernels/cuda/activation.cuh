#pragma once

#include "kernels/cuda/gates.cuh"
#include "kernels/cuda/tiles.cuh"

// The activation and its gradient as tile producers, for their own kernels and for GEMM epilogues.
namespace quaver::cuda {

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

// What a producer is compiled for. An epilogue has few registers, and does without what it can.
struct ActivationFeatures {
  bool gated = false;
  bool bias = true;
  bool dropout = true;
};

template <typename Access, ActivationFeatures kFeatures>
struct ActivationProducer : ProducerBase<Access> {
  static constexpr int kHalves = kFeatures.gated ? 2 : 1;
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
      if (kFeatures.bias && in.bias[0]) result.bias[half] = Access::load(in.bias[half], 0, col);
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
      for (int i = 0; kFeatures.bias && i < kRun; ++i) z[half][i] += bias[i];
    }
  }
};

template <typename Access, ActivationFeatures kFeatures>
struct ActivationForward : ActivationProducer<Access, kFeatures> {
  using Base = ActivationProducer<Access, kFeatures>;
  static constexpr bool kColumnSums = false;

  __device__ auto load(int row, int col) const { return this->load_x(row, col); }

  __device__ void compute(const Base::Column& column, const Base::Loaded& loaded, int row, int col,
                          Values (&y)[1]) const {
    Values z[Base::kHalves];
    Base::add_bias(column, loaded, z);
    with_activation(this->in.kind, [&](auto kind) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        y[0][i] = activate<kind.value, Access::kApproximate>(z[0][i]).value *
                  (kFeatures.gated ? z[kFeatures.gated][i] : 1);
      }
    });
    if (kFeatures.dropout) apply_dropout(this->in.dropout, row, col, y[0]);
  }
};

// With `kOnly` 0 or 1 it writes just that half of a gated gradient, for widths that are not whole runs.
template <typename Access, ActivationFeatures kFeatures, int kOnly = -1>
struct ActivationBackward : ActivationProducer<Access, kFeatures> {
  using Base = ActivationProducer<Access, kFeatures>;
  static constexpr bool kGated = kFeatures.gated;
  static constexpr int kParts = kGated && kOnly < 0 ? 2 : 1;
  static constexpr bool kColumnSums = kFeatures.bias;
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
    if (kFeatures.dropout) apply_dropout(this->in.dropout, row, col, grad);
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

}  // namespace quaver::cuda
