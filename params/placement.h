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

// Data parallelism: the rows of this rank's buffers are cut into `count` equal shards, of which it has one.
// Zeros fill up the last ones.
struct Cut {
  int count = 1;
  int index = 0;

  explicit operator bool() const { return count > 1; }
};

// Where a parameter lives. The default is all of it on this rank; `distributed/policy.h` decides otherwise.
struct Placement {
  Split split;
  Cut cut;                        // each rank sums its shard of the gradient
  bool sharded_master = false;    // it keeps only that shard of the master, and of the update rule's state
  bool sharded_gradient = false;  // and of the sum over micro-batches, so each pass sends its term
  bool sharded_forms = false;     // and of what ops read, which it gathers while its unit is acquired
};

// What an update rule asks of the parameters that it takes.
struct Needs {
  // The gradient of a scaled parameter must come with its amax.
  bool gradient_amax = false;
};

}  // namespace quaver
