#pragma once

#include "fp8/peers.h"
#include "params/spec.h"

namespace quaver {

// Tensor parallelism: each part of a split parameter is cut into equal pieces, and each of the peers holds
// one piece of every part. The outputs of a parameter with one part need not divide: its pieces then differ
// by a row, and padding gives their buffers one shape.
class Split {
 public:
  Split() = default;
  // With no peers, nothing is split.
  Split(Axis axis, const Peers* peers)
      : axis_(peers != nullptr ? axis : Axis::none), peers_(axis != Axis::none ? peers : nullptr) {}

  bool along(Axis axis) const { return axis_ == axis; }
  const Peers* peers() const { return peers_; }  // null if it is whole
  explicit operator bool() const { return peers_ != nullptr; }

  // The number of pieces along an axis, and which of them this rank holds.
  int64_t count(Axis axis) const { return along(axis) ? peers_->count() : 1; }
  int64_t index(Axis axis) const { return along(axis) ? peers_->index() : 0; }

 private:
  Axis axis_ = Axis::none;
  const Peers* peers_ = nullptr;
};

constexpr int kEveryRank = -1;

// Data parallelism: which ranks keep the rows of one of a parameter's tensors. Either each keeps them all, or
// one does.
struct Cut {
  int owner = kEveryRank;

  bool sharded() const { return owner != kEveryRank; }
  bool gives_rows_to(int rank) const { return owner == kEveryRank || owner == rank; }
};

// Where a parameter lives. The default is all of it on this rank; `distributed/policy.h` decides otherwise.
struct Placement {
  Split split;
  int rank = 0;  // this one's, among the data-parallel ranks
  Cut master;    // and with it the update rule's state
  Cut gradient;  // the sum over micro-batches. If it is sharded, each pass sends its term.
  Cut forms;     // what ops read. If they are sharded, each GEMM fetches its own.

  bool updates_here() const { return master.gives_rows_to(rank); }
  bool sums_here() const { return gradient.gives_rows_to(rank); }
  bool has_forms_here() const { return forms.gives_rows_to(rank); }
};

// What an update rule asks of the parameters that it takes.
struct Needs {
  // All rows of a matrix must be on the data-parallel rank that updates it. Owners always have them.
  bool whole_matrices = false;
  // The gradient of a scaled parameter must come with its amax.
  bool gradient_amax = false;
};

}  // namespace quaver
