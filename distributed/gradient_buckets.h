#pragma once

#include <map>
#include <optional>

#include "distributed/scaled_reducer.h"

namespace quaver {

struct BucketRules {
  int64_t size = 0;  // the elements from which a bucket is full
  bool overlap = true;
};

// Sums every trainable parameter's gradient over the ranks, for whoever updates it: the scaled ones through
// the ScaledReducer, and the rest in FP32. A matrix joins a bucket when the backward pass has finished it,
// and a full bucket travels beside the rest of that pass. The other gradients follow after the last pass.
class GradientBuckets {
 public:
  // The parameters are allocated. It gives each scaled one its `reduced`.
  GradientBuckets(Device& device, Communicator& communicator, ParameterStore& parameters, BucketRules rules);
  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;

  // For a matrix with a gradient exchange: where the pass in progress adds its term.
  Tensor term_of(const Parameter& matrix);
  // Ends a pass that had such terms, and adds their sums to the owners' gradients.
  void end_pass();
  // Ends the step's reduction. Only the gradients that this rank's optimizer reads are not zero afterwards.
  void end_step();

  // Those of the reduced gradients. Absent if none is scaled.
  Tensor amaxes() const { return metas_.amaxes(); }

 private:
  struct Member {
    const Parameter* parameter;
    Tensor term;  // its gradient, or one pass's
  };
  using Bucket = std::vector<Member>;

  bool has_hook(const Parameter& parameter) const;
  void allocate_reduced();
  void join(const Parameter& parameter);
  void send();
  void reduce(const Bucket& bucket) const;

  Device& device_;
  Communicator& communicator_;
  ParameterStore& parameters_;
  BucketRules rules_;
  MetaTable metas_;
  std::optional<ScaledReducer> reducer_;
  std::map<const Parameter*, Tensor> open_terms_;  // of the matrices that are not ready yet
  Bucket bucket_;
  int64_t bucket_size_ = 0;
  bool holds_terms_ = false;  // whether the buckets in flight hold memory of their own
  Tensor staging_;            // while any is in flight; they use it in turn
};

}  // namespace quaver
