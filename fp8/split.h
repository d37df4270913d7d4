#pragma once

#include "core/tensor.h"

// Tensor parallelism, as parameters and layers see it.
namespace quaver {

// The ranks that share each layer. All make the same calls in the same order.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual int index() const = 0;  // this rank's
  virtual int count() const = 0;
  // Leaves the same sum of a dense matrix on all.
  virtual void sum(const Tensor& partial) const = 0;
  // Leaves the largest amax in a ScaleSlot of each.
  virtual void share_amax(const Tensor& slot) const = 0;
};

// What of a weight [outputs, inputs] is cut. Of a bias, only the outputs can be.
enum class Axis : uint8_t { none, outputs, inputs };

// Each part of a split parameter is cut into equal pieces, and each rank holds one piece of every part.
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

}  // namespace quaver
