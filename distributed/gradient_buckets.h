#pragma once

#include <map>
#include <optional>

#include "distributed/scaled_reducer.h"
#include "params/store.h"

namespace quaver {

struct BucketRules {
  int64_t size = 0;  // the elements from which a bucket is full
  bool overlap = true;
};

// Sums every trainable parameter's gradient over the ranks, for whoever updates its rows: the scaled ones
// through the ScaledReducer, and the rest in FP32. A matrix joins a bucket when the backward pass has
// finished it, and a full bucket travels beside the rest of that pass. The other gradients follow after the
// last pass.
class GradientBuckets {
 public:
  // The parameters are allocated.
  GradientBuckets(Device& device, const DataLinks& links, ParameterStore& parameters, BucketRules rules);
  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;

  std::size_t hook_count() const { return hook_count_; }
  // Whether the hooks are for every pass, or only for the last.
  bool sends_each_pass() const { return sends_each_pass_; }

  // For a matrix with a sharded gradient: where the pass in progress adds its term.
  GradientTerm term_of(const Parameter& matrix, bool may_be_blank = false);
  // Where the forms are sharded, each layer begins by waiting for the side queue. A full bucket then leaves
  // only at this call, which comes just after that wait.
  void send_if_full();
  // Ends any training pass, and waits for its buckets.
  void end_pass();
  // Ends the last one instead. Only the gradients that this rank's optimizer reads are not zero afterwards.
  void end_step();

 private:
  struct Member {
    const Parameter* parameter;
    Tensor term;  // its gradient, or one pass's, with the padding of the shards
  };
  using Bucket = std::vector<Member>;

  bool has_hook(const Parameter& parameter) const;
  void join(const Parameter& parameter);
  void send();
  void reduce(const Bucket& bucket) const;
  void settle(const Member& member) const;

  Device& device_;
  const DataLinks& links_;
  ParameterStore& parameters_;
  BucketRules rules_;
  bool waits_for_layers_ = false;
  bool sends_each_pass_ = false;
  std::size_t hook_count_ = 0;
  std::optional<ScaledReducer> reducer_;
  std::map<const Parameter*, Tensor> open_terms_;  // of the matrices that are not ready yet
  Bucket bucket_;
  int64_t bucket_size_ = 0;
  bool holds_terms_ = false;  // whether the buckets in flight hold memory of their own
  Tensor staging_;            // while any is in flight; they use it in turn
};

}  // namespace quaver
