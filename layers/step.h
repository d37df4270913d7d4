#pragma once

#include <utility>

#include "fp8/row_share.h"
#include "fp8/scale_table.h"
#include "layers/layer_spec.h"
#include "layers/sequences.h"

namespace quaver {

// The rows of the residual stream that this rank holds, if its peers hold the others.
struct StreamRows {
  RowShare share;
  Tensor samples;  // int32: each row's sample
  Tensor places;   // and its place in that
};

// What a pass over one micro-batch needs.
struct Step {
  Device& device;
  DType dtype = DType::bf16;
  Phase phase = Phase::train;
  Recompute recompute = Recompute::none;
  int64_t recompute_layers = INT64_MAX;  // the first of each stack; the others keep everything
  Sequences sequences;                   // of the rows at hand; each stack sets its own
  Tensor batch;                          // the MicroBatchState
  Tensor state;                          // the StepState
  Tensor candidates;  // int32: if present, the head scores only these ids, and targets are places among them
  StreamRows stream;  // each stack sets its own

  // The same pass, on other rows.
  Step over(Sequences rows) const {
    Step other = *this;
    other.sequences = std::move(rows);
    return other;
  }
  bool training() const { return phase != Phase::evaluate; }
  Tensor new_tensor(int64_t rows, int64_t cols) const { return device.allocate(dtype, rows, cols); }
  void run(const Op& op) const { device.run(op); }
};

// A place in a model that drops elements or whole samples while training.
struct DropoutSite {
  float rate = 0;
  float path_rate = 0;
  uint32_t site = 0;
  int64_t first_col = 0;  // of the piece that this block computes

  // For a matrix with the step's rows.
  Dropout in(const Step& step) const {
    const Sequences& rows = step.sequences;
    const Dropout dropout{rate, path_rate, site,        rows.length, step.batch,
                          0,    first_col, rows.owners, rows.places};
    return step.training() && dropout.active() ? dropout : Dropout{};
  }
  // For one with this rank's rows of the stream.
  Dropout on_stream(const Step& step) const {
    Dropout dropout = in(step);
    if (dropout.active() && step.stream.share) {
      dropout.samples = step.stream.samples;
      dropout.positions = step.stream.places;
    }
    return dropout;
  }
};

}  // namespace quaver
