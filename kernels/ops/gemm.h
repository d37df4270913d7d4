#pragma once

#include "kernels/ops/casts.h"

// Matrix products, and the activations that can run in their epilogues.
namespace quaver {

// A matrix [R, K] whose K is reduced.
struct GemmInput {
  Tensor data;              // [R, K], or [K, R] if transposed
  bool transposed = false;  // not for FP8, which Hopper reads in one layout only
  Tensor scales;            // FP8 only
  ScaleLayout layout = ScaleLayout::tensor;

  int64_t height() const { return transposed ? data.cols : data.rows; }
  int64_t reduced() const { return transposed ? data.rows : data.cols; }
};

// out = a b^T + bias, or out += that. Both inputs are FP8, or both have one wide type.
struct Gemm {
  GemmInput a;  // [M, K]
  GemmInput b;  // [N, K]
  Tensor out;   // [M, N]
  Tensor bias;  // [1, N] of out's type, optional; not together with accumulate
  bool accumulate = false;
  // Lets the tensor cores keep FP8 sums in their own narrow format, never promoting them to FP32.
  bool fast_accumulation = false;

  Cost check() const;
  std::string label() const;
};

// With z = x + bias: y = dropout(f(z)), or if gated, dropout(f(z[:, :F]) * z[:, F:]).
struct Activate {
  Tensor x;     // [N, F], or [N, 2F] if gated
  Tensor bias;  // [1, the same], optional
  CastOut y;    // [N, F]
  Activation kind = Activation::gelu_tanh;
  bool gated = false;
  Dropout dropout;
  BlockCast then;  // optional

  Cost check() const;
  std::string label() const;
};

struct ActivateGrad {
  Tensor dy;  // [N, F]
  Tensor x;
  Tensor bias;
  CastOut dx;  // shaped like x
  Activation kind = Activation::gelu_tanh;
  bool gated = false;
  Dropout dropout;
  BlockCast then;  // optional

  Cost check() const;
  std::string label() const;
};

// The two ops in turn, which a device may fuse. activate.x is gemm.out.
struct GemmActivate {
  Gemm gemm;
  Activate activate;

  Cost check() const;
  std::string label() const;
};

// The two ops in turn. activate.dy is gemm.out, which a device that fuses them leaves unwritten.
struct GemmActivateGrad {
  Gemm gemm;
  ActivateGrad activate;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
