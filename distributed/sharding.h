#pragma once

#include "distributed/gradient_buckets.h"
#include "distributed/weight_gather.h"

namespace quaver {

// What a training pass does for its step, besides its own work.
struct PassDuties {
  bool catches_up = false;  // it gathers the weights that the last update left
  bool ends_step = false;   // the update follows it

  auto operator<=>(const PassDuties&) const = default;
};

// Data parallelism over one model: everything that travels in a step, as the parameters' placements ask. Each
// call leaves the side queue empty and keeps no state, so that it can be part of a graph.
class Sharding final : public WeightExchange {
 public:
  // The parameters are placed, but not allocated yet. There are several ranks.
  Sharding(Device& device, const DataLinks& links, ParameterStore& parameters, const ScaleTable& scales);
  // Call it once they are allocated.
  void start(BucketRules rules);

  // Whether such a pass holds collectives.
  bool exchanges_in(PassDuties duties = {}) const { return exchanges_always_ || duties != PassDuties{}; }
  std::size_t hook_count() const { return buckets_->hook_count(); }

  // These run a pass. After the one that ends a step, the gradients are summed.
  void train(PassDuties duties, const std::function<void()>& pass);
  void evaluate(const std::function<void()>& pass);

  // Gives every rank the step's loss, squared gradient norm and amaxes, so that all decide alike.
  void reduce_statistics(const Tensor& state, const Tensor& gradient_amaxes) const;
  WeightGather& weights() { return *weights_; }
  // Gives every rank the first one's scales.
  void share_scales() const;

  void acquire(const Unit& unit) override;
  void release(const Unit& unit) override { weights_->release(unit); }
  GradientTerm gradient_term(const Parameter& matrix, bool may_be_blank) override {
    return buckets_->term_of(matrix, may_be_blank);
  }
  void run(Payload payload, std::vector<Collective> calls) override {
    links_.all().run(device_, payload, std::move(calls));
  }

 private:
  Device& device_;
  const DataLinks& links_;
  ParameterStore& parameters_;
  const ScaleTable& scales_;
  bool exchanges_always_ = false;
  std::optional<GradientBuckets> buckets_;
  std::optional<WeightGather> weights_;
};

}  // namespace quaver
