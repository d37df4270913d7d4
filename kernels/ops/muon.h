#pragma once

#include <vector>

#include "kernels/math/muon.h"
#include "kernels/ops/common.h"

// The ops of Muon's update. A stack is S dense matrices [R, C], one below the other.
namespace quaver {

// Moves the momenta of S matrices of one shape, and writes their directions. It clears the gradients. On a
// skipped step the momenta stay, and the directions are zero.
struct MuonMomentum {
  static constexpr int64_t kPiece = 1 << 14;  // elements that make one partial sum of squares

  struct Matrix {
    Tensor grad;  // dense; FP32 or BF16, like the momentum
    Tensor momentum;
  };
  std::vector<Matrix> matrices;
  Tensor directions;  // a stack, FP32 or BF16
  Tensor squares;     // [S] FP32: each direction's sum of squares, before it is rounded
  MomentumRules rules;
  Tensor state;  // the StepState, after FinishStep

  Cost check() const;
  std::string label() const;
};

// y = x / (margin * its norm), for each matrix of a stack. y may lie over x if its type is as wide.
struct NormalizeStack {
  Tensor x;
  Tensor y;
  Tensor squares;  // [S] FP32
  float margin = 1;

  Cost check() const;
  std::string label() const;
};

// How a stack holds matrices [R, K] whose K is reduced.
enum class Stacking : uint8_t {
  rows,
  transposed,  // as [K, R]
  symmetric,   // as the result of a symmetric StackedGemm
};

struct StackedInput {
  Tensor data;
  Stacking stacking = Stacking::rows;
};

// out = alpha * a b^T + beta * addend + diagonal * I, for each of `count` matrices. All are FP16, or all
// FP32.
struct StackedGemm {
  StackedInput a;
  StackedInput b;
  Tensor out;
  int64_t count = 1;
  // The caller knows that the result is. A device may then leave any part above the diagonal unwritten.
  bool symmetric = false;
  float alpha = 1;
  Tensor addend;  // optional, and stored like out
  float beta = 0;
  float diagonal = 0;

  int64_t reduced() const { return a.stacking == Stacking::transposed ? a.data.rows / count : a.data.cols; }
  Cost check() const;
  std::string label() const;
};

// Moves weights against their directions unless the step is skipped, and either way writes the forms that the
// next step reads. A weight narrower than FP32 is rounded stochastically.
struct MuonDescent {
  struct Matrix {
    Tensor weight;
    Tensor direction;
    CastOut compute;
    DescentRules rules;
    uint64_t rounding_key = 0;
    int32_t first_row = 0;  // as in WeightUpdate
  };
  std::vector<Matrix> matrices;
  Tensor state;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
