#pragma once

#include "kernels/math/optimizer.h"
#include "kernels/ops/common.h"

namespace quaver {

// Adds the sum of x's squares to state.grad_squares.
struct SumSquares {
  static constexpr int64_t kPartialSums = 1024;

  Tensor x;      // dense FP32, a multiple of 4 long
  Tensor state;  // the StepState

  Cost check() const;
  std::string label() const;
};

// Decides the step (see finish_step): its loss, gradient norm and rate, and whether it is skipped.
struct FinishStep {
  Tensor state;
  Tensor batch;  // the MicroBatchState
  Tensor slots;  // [S] ScaleSlot, optional: a non-finite amax skips the step, since casts hide infinities
  StepRules rules;

  Cost check() const;
  std::string label() const;
};

// Updates one parameter unless the step is skipped. Either way it clears the gradient and writes the
// forms of the weight that the next step reads.
struct AdamW {
  Tensor weight;  // [R, C]; rounded stochastically if it has 16 bits
  Tensor grad;    // FP32, like the moments
  Tensor first_moment;
  Tensor second_moment;
  CastOut compute;
  Tensor state;
  AdamRules rules;
  uint64_t rounding_key = 0;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
