#include "distributed/sharding.h"

#include <cstddef>

namespace quaver {
namespace {

using Kind = Collective::Kind;

}  // namespace

Sharding::Sharding(Device& device, const DataLinks& links, ParameterStore& parameters,
                   const ScaleTable& scales)
    : device_(device), links_(links), parameters_(parameters), scales_(scales) {
  parameters.set_exchange(*this);
  for (const Parameter& parameter : parameters.all()) {
    const Placement& placement = parameter.placement;
    exchanges_always_ = exchanges_always_ || placement.sharded_gradient || placement.sharded_forms;
  }
}

void Sharding::start(BucketRules rules) {
  buckets_.emplace(device_, links_, parameters_, rules);
  weights_.emplace(device_, links_, parameters_, rules.overlap);
}

void Sharding::train(PassDuties duties, const std::function<void()>& pass) {
  weights_->begin_pass(duties.catches_up, true);
  duties.ends_step || buckets_->sends_each_pass() ? parameters_.hooks().announce(pass) : pass();
  duties.ends_step ? buckets_->end_step() : buckets_->end_pass();
}

void Sharding::evaluate(const std::function<void()>& pass) {
  weights_->begin_pass(false, false);
  pass();
}

void Sharding::acquire(const Unit& unit) {
  weights_->receive(unit);
  buckets_->send_if_full();
  weights_->send_for_next();
}

void Sharding::reduce_statistics(const Tensor& state, const Tensor& gradient_amaxes) const {
  static_assert(offsetof(StepState, loss_sum) == 0 && offsetof(StepState, grad_squares) == sizeof(double));
  // Only the amaxes of the slots differ between ranks, so the maximum leaves their other fields alone.
  links_.all().run(device_, Payload::statistics,
                   {{.kind = Kind::all_reduce,
                     .tensor = state.col_range(0, 2 * sizeof(double)),
                     .reduction = Reduction::sum_of_doubles},
                    {.kind = Kind::all_reduce, .tensor = scales_.slots(), .reduction = Reduction::max},
                    {.kind = Kind::all_reduce, .tensor = gradient_amaxes, .reduction = Reduction::max}});
}

void Sharding::share_scales() const {
  links_.all().run(device_, Payload::statistics, {{Kind::broadcast, scales_.slots(), 0}});
}

}  // namespace quaver
