#pragma once

#include <array>

#include "kernels/ops/gemm.h"

// The two ends of a model: from ids to vectors, and from logits to the loss.
namespace quaver {

// Row n reads row ids[n] of the table. Ids must lie inside it.
struct Lookup {
  Tensor table;  // [rows, D]
  Tensor ids;    // [N] int32; if absent, row n reads row n modulo `period`
  int64_t period = 1;
};

// out = the sum of the lookups whose table is present
struct Embed {
  std::array<Lookup, 3> lookups;
  Tensor out;  // [N, D]

  Cost check() const;
  std::string label() const;
};

// Adds each row of dout to the row that it was read from.
struct EmbedGrad {
  Tensor dout;  // [N, D]
  Lookup grad;  // the table is FP32

  Cost check() const;
  std::string label() const;
};

// Adds the cross entropy of every row with a target (one that is not negative) to state.loss_sum, and
//   dlogits = (softmax(logits) - one_hot(target)) * batch.target_weight * state.loss_scale.
// Rows with no target, and columns from `vocab` on, take no part and get a zero gradient.
struct CrossEntropy {
  Tensor logits;  // [N, V]
  int64_t vocab = 0;
  Tensor targets;         // [N] int32
  Tensor losses;          // [N, 2] FP32: the log of the softmax's denominator, and the loss
  CastOut dlogits;        // optional; its wide form may be the logits themselves
  Tensor batch;           // the MicroBatchState
  Tensor state;           // the StepState
  Tensor weights;         // [N] FP32, optional: a further factor for each row of dlogits
  bool adds_loss = true;  // if false, state.loss_sum stays as it is
  // If so, the logits are a piece of a wider vocabulary, and `losses` is an input that covers all of that. A
  // target of `vocab` lies in another piece.
  bool is_piece = false;
  BlockCast then;  // optional

  Cost check() const;
  std::string label() const;
};

// The two ops in turn, which a device may fuse. loss.logits is gemm.out.
struct GemmCrossEntropy {
  Gemm gemm;
  CrossEntropy loss;

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
