#pragma once

#include <vector>

#include "kernels/math/optimizer.h"
#include "kernels/ops/scaled.h"

namespace quaver {

// Adds the sum of the squares of x's values to state.grad_squares, and raises x's amax if it has one. An amax
// that is not finite makes the sum infinite.
struct SumSquares {
  static constexpr int64_t kPartialSums = 1024;

  Scaled x;      // dense FP32 or BF16, a multiple of 8 long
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

// One parameter [R, C] and its state. Whatever is narrower than FP32 is rounded stochastically.
struct WeightUpdate {
  Tensor weight;
  Scaled grad;           // FP32 or BF16; with an amax if the moments are scaled
  Scaled first_moment;   // FP32, or scaled E4M3
  Scaled second_moment;  // FP32, or scaled FP16 beside E4M3
  CastOut compute;
  AdamRules rules;
  uint64_t rounding_key = 0;
  int32_t first_row = 0;  // if it is a shard: the noise goes by a row's place in the whole

  StoredTypes types() const {
    return {weight.dtype, first_moment.payload.dtype, second_moment.payload.dtype};
  }
  UpdateMetas metas() const {
    return {grad.meta.pointers(), first_moment.meta.pointers(), second_moment.meta.pointers()};
  }
};

// Updates the parameters unless the step is skipped. Either way it clears the gradients and their amaxes, and
// writes the forms of the weights that the next step reads.
struct AdamW {
  std::vector<WeightUpdate> updates;
  Tensor state;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
