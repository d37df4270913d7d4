#pragma once

#include "distributed/gradient_buckets.h"

namespace quaver {

// Data parallelism over one model: everything that travels in a step, as the parameters' placements ask.
class Sharding final : public WeightExchange {
 public:
  // The parameters are placed, but not allocated yet. The communicator has several ranks.
  Sharding(Device& device, Communicator& communicator, ParameterStore& parameters, const ScaleTable& scales);
  // Call it once they are allocated.
  void start(BucketRules rules) { buckets_.emplace(device_, communicator_, parameters_, rules); }

  // Whether forward and backward passes hold collectives.
  bool exchanges_in_passes() const { return exchanges_in_passes_; }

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
  bool exchanges_in_passes_ = false;
  bool has_owners_ = false;
  std::optional<GradientBuckets> buckets_;
};

}  // namespace quaver
