#pragma once

#include "kernels/math/preference.h"
#include "kernels/ops/common.h"

// What the heads for labels and preferences need besides a projection and its cross entropy.
namespace quaver {

struct Tanh {
  Tensor x;  // [N, D]
  Tensor y;

  Cost check() const;
  std::string label() const;
};

struct TanhGrad {
  Tensor dy;
  Tensor y;
  Tensor dx;

  Cost check() const;
  std::string label() const;
};

// Runs of a matrix's rows, which do not overlap. One may be empty.
struct RowRuns {
  Tensor firsts;  // [B] int32
  Tensor counts;  // [B] int32
};

// means[b] = the mean of run b's rows of x, or zeros if it has none.
struct MeanRows {
  Tensor x;  // [N, D]
  RowRuns runs;
  Tensor means;  // [B, D]

  Cost check() const;
  std::string label() const;
};

// Writes the rows of dx that are in a run, and leaves the others.
struct MeanRowsGrad {
  Tensor dmeans;
  RowRuns runs;
  Tensor dx;

  Cost check() const;
  std::string label() const;
};

// With s an answer's summed log-probability, each pair has margin = beta * (s_chosen - s_rejected -
// reference). Adds each pair's preference_loss to state.loss_sum, and gives the derivative of that by each
// row's loss.
struct WeighPairs {
  Tensor losses;      // [N, 2] FP32: CrossEntropy's
  Tensor sides;       // [N] int32: each row's PairSide
  Tensor references;  // [N] FP32, read where a pair opens
  float beta = 0.1F;
  Tensor weights;  // [N] FP32
  Tensor state;    // the StepState

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
