#pragma once

#include "distributed/gradient_buckets.h"

namespace quaver {

// The rank that keeps each parameter at a ZeRO level, or kEveryRank. Tensors stay whole, so that each keeps
// one scale and rounds as it does on one rank. The largest go first, each to the rank with the least so
// far; rank 0 gets the largest.
std::vector<int> assign_owners(const ParameterStore& parameters, int ranks, int zero);

// Data parallelism over one model: which rank keeps what, and everything that travels in a step.
//   zero 1  Only a parameter's owner has its master and moments. It receives the summed gradient, and
//           sends out the forms that ops read.
//   zero 2  The gradient of a matrix that only GEMMs read goes to its owner after each pass.
//   zero 3  Such a matrix comes from its owner for each GEMM.
class Sharding final : public WeightExchange {
 public:
  // Marks the parameters, which must not be allocated yet. The communicator has several ranks.
  Sharding(Device& device, Communicator& communicator, ParameterStore& parameters, const ScaleTable& scales,
           int zero);
  // Call it once they are allocated.
  void start(BucketRules rules) { buckets_.emplace(device_, communicator_, parameters_, rules); }

  // Whether forward and backward passes hold collectives.
  bool exchanges_in_passes() const { return zero_ >= 2; }

  GradientBuckets& buckets() { return *buckets_; }

  // Gives every rank the step's loss, squared gradient norm and amaxes, so that all decide alike.
  void reduce_statistics(const Tensor& state) const;
  // Call it after the owners have rewritten their weights' forms.
  void share_weights() const;
  // Gives every rank the first one's scales.
  void share_scales() const;

  GemmInput read(const Parameter& matrix, Forms form) const override;
  Tensor gradient_term(const Parameter& matrix) override { return buckets_->term_of(matrix); }

 private:
  Device& device_;
  Communicator& communicator_;
  ParameterStore& parameters_;
  const ScaleTable& scales_;
  int zero_;
  std::optional<GradientBuckets> buckets_;
};

}  // namespace quaver
