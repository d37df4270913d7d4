#include "distributed/tensor_group.h"

#include <cstddef>

namespace quaver {
namespace {

using Kind = Collective::Kind;

// Whether every rank of the group updates its own copy. They cut their parameters into the same shards.
bool has_copies(const Parameter& parameter) { return parameter.grad && !parameter.placement.split; }

}  // namespace

void TensorGroup::sum(const Tensor& partial) const {
  communicator_.run(device_, Payload::activations, {{Kind::all_reduce, partial}});
}

void TensorGroup::scatter_sum(const Tensor& partial) const {
  communicator_.run(device_, Payload::activations, {{Kind::reduce_scatter, partial}});
}

void TensorGroup::gather(const Tensor& runs) const {
  communicator_.run(device_, Payload::activations, {{Kind::all_gather, runs}});
}

void TensorGroup::share_amax(const Tensor& slot) const {
  const Tensor amax = slot.col_range(offsetof(ScaleSlot, amax), sizeof(float));
  communicator_.run(device_, Payload::statistics,
                    {{.kind = Kind::all_reduce, .tensor = amax, .reduction = Reduction::max}});
}

void TensorGroup::keep_one_copy(const ParameterStore& parameters, const Tensor& state) const {
  std::vector<Collective> terms;
  for (const Parameter& parameter : parameters.all()) {
    if (has_copies(parameter) && parameter.partial_gradient)
      terms.push_back({Kind::reduce, parameter.final_gradient(), 0});
  }
  communicator_.run(device_, Payload::gradients, std::move(terms));
  if (index() == 0) return;
  device_.run(Zero{state.col_range(offsetof(StepState, loss_sum), sizeof(double))});
  for (const Parameter& parameter : parameters.all()) {
    if (has_copies(parameter)) device_.run(Zero{parameter.final_gradient()});
  }
}

void TensorGroup::share_results(const ParameterStore& parameters, const Tensor& state,
                                const std::vector<Tensor>& amaxes) const {
  static_assert(offsetof(StepState, loss_sum) == 0 && offsetof(StepState, grad_squares) == sizeof(double));
  std::vector<Collective> statistics = {{.kind = Kind::all_reduce,
                                         .tensor = state.col_range(0, 2 * sizeof(double)),
                                         .reduction = Reduction::sum_of_doubles}};
  for (const Tensor& holder : amaxes)
    statistics.push_back({.kind = Kind::all_reduce, .tensor = holder, .reduction = Reduction::max});
  communicator_.run(device_, Payload::statistics, std::move(statistics));

  std::vector<Collective> gradients;
  for (const Parameter& parameter : parameters.all()) {
    if (has_copies(parameter)) gradients.push_back({Kind::broadcast, parameter.final_gradient(), 0});
  }
  communicator_.run(device_, Payload::gradients, std::move(gradients));
}

void TensorGroup::share_scales(const ScaleTable& scales) const {
  communicator_.run(device_, Payload::statistics, {{Kind::broadcast, scales.slots(), 0}});
}

}  // namespace quaver
