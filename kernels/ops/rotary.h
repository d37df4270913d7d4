#pragma once

#include "kernels/ops/gemm.h"

// What is done to each head of the queries and keys, of width d, before attention: a norm and a rotation.
namespace quaver {

constexpr int64_t kWidestHead = 256;

// Rotary embedding, in place: in every head, the pair (i, i + d/2) turns by the row's i-th angle.
struct Rotate {
  Tensor x;          // [N, heads * d]
  Tensor angles;     // [positions, d] FP32: d/2 cosines, then d/2 sines
  Tensor positions;  // [N] int32; if absent, a row's position is its index modulo `sequence`
  int64_t sequence = 1;
  bool inverse = false;  // turns back, which is also the gradient

  Cost check() const;
  std::string label() const;
};

// The two ops in turn, which a device may fuse. rotate.x is the first columns of gemm.out.
struct GemmRotate {
  Gemm gemm;
  Rotate rotate;

  Cost check() const;
  std::string label() const;
};

// The rotation of the first columns of `cast.x`, then the cast. A device may leave x itself unturned.
struct RotateCast {
  Rotate rotate;
  Cast cast;

  Cost check() const;
  std::string label() const;
};

// An RMS norm of each head, with one weight for all query heads and one for all key heads.
struct HeadNorm {
  Tensor x;        // [N, (query heads + key heads) * d]
  Tensor q_gamma;  // [1, d], of x's type
  Tensor k_gamma;
  int64_t query_heads = 1;
  float eps = 1e-6F;
  float gamma_offset = 0;  // added to both, in FP32
  Tensor dq_gamma;         // [1, d] FP32, optional; the backward pass adds to them
  Tensor dk_gamma;
};

// rotate.x = the rotation of the norm of norm.x, which is another tensor of the same shape.
struct NormRotate {
  HeadNorm norm;
  Rotate rotate;

  Cost check() const;
  std::string label() const;
};

// In place on rotate.x, from the gradient of NormRotate's result to that of norm.x. The rotation is inverse.
struct NormRotateGrad {
  static constexpr int64_t kSumRows =
      128;  // the weights' gradients are summed over tiles of so many rows first

  HeadNorm norm;
  Rotate rotate;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
