#pragma once

#include "core/tensor.h"

namespace quaver {

// The ranks that share each layer under tensor parallelism. All make the same calls in the same order.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual int index() const = 0;  // this rank's
  virtual int count() const = 0;
  // Leaves the same sum of a dense matrix on all.
  virtual void sum(const Tensor& partial) const = 0;
  // These two take a dense matrix as one equal run of rows for each rank. The first leaves in this rank's run
  // its sum over all, and the second fills the other runs from their ranks.
  virtual void scatter_sum(const Tensor& partial) const = 0;
  virtual void gather(const Tensor& runs) const = 0;
  // Leaves the largest amax in a ScaleSlot of each.
  virtual void share_amax(const Tensor& slot) const = 0;
};

}  // namespace quaver
