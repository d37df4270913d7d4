#pragma once

#include "distributed/communicator.h"

namespace quaver {

// Sums gradients over ranks at one byte an element on the wire. Each rank receives the others' packets of
// one run and adds them in FP32, so no partial sum is rounded to FP8. Tensors are dense FP32 or BF16 rows.
class ScaledReducer {
 public:
  // About `bucket` elements are in flight at once.
  ScaledReducer(Device& device, Communicator& communicator, int64_t bucket);

  // Leaves on rank r the sum of all ranks' runs[r]. A run may be absent.
  void reduce_scatter(const std::vector<Tensor>& runs) const;
  // Leaves the same bits on every rank. The sum is rounded to FP8 for its way back.
  void all_reduce(const Tensor& values) const;
  // Adds the sum, rounded likewise, to `total` on `root`, and overwrites `values`.
  void reduce(const Tensor& values, int root, const Tensor& total) const;

 private:
  std::vector<Tensor> equal_runs(const Tensor& values) const;
  // Calls `body` with the next piece of each run, until all are used up.
  void for_each_bucket(const std::vector<Tensor>& runs,
                       const std::function<void(const std::vector<Tensor>&, int64_t first)>& body) const;
  Tensor new_packets(int64_t count, const Tensor& values) const;
  Tensor packed(const Tensor& values) const;

  Device& device_;
  Communicator& communicator_;
  int rank_;
  int ranks_;
  int64_t piece_;
};

}  // namespace quaver
