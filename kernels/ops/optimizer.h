#pragma once

#include <vector>

#include "kernels/math/optimizer.h"
#include "kernels/ops/common.h"

namespace quaver {

// Adds the sum of x's squares to state.grad_squares.
struct SumSquares {
  static constexpr int64_t kPartialSums = 1024;

  Tensor x;              // dense FP32 or BF16, a multiple of 8 long
  Tensor state;          // the StepState
  Tensor moment_scales;  // optional: MomentScales, whose grad_amax is raised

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

// One parameter [R, C] and its state. Whatever is narrower than FP32 is rounded stochastically.
struct WeightUpdate {
  Tensor weight;
  Tensor grad;           // FP32 or BF16
  Tensor first_moment;   // FP32, or E4M3
  Tensor second_moment;  // FP32, or FP16 beside E4M3
  Tensor moment_scales;  // the MomentScales of narrow moments
  CastOut compute;
  AdamRules rules;
  uint64_t rounding_key = 0;

  StoredTypes types() const { return {weight.dtype, first_moment.dtype, second_moment.dtype}; }
};

// Updates the parameters unless the step is skipped. Either way it clears their gradients and writes the
// forms of the weights that the next step reads.
struct AdamW {
  std::vector<WeightUpdate> updates;
  Tensor state;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
