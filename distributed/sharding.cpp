#include "distributed/sharding.h"

#include <cstddef>

namespace quaver {
namespace {

using Kind = Collective::Kind;

}  // namespace

Sharding::Sharding(Device& device, Communicator& communicator, ParameterStore& parameters,
                   const ScaleTable& scales)
    : device_(device), communicator_(communicator), parameters_(parameters), scales_(scales) {
  parameters.set_exchange(*this);
  for (const Parameter& parameter : parameters.all()) {
    const Placement& placement = parameter.placement;
    exchanges_in_passes_ = exchanges_in_passes_ || placement.gradient.sharded() || placement.forms.sharded();
    has_owners_ = has_owners_ || (parameter.trainable && placement.master.sharded());
  }
}

void Sharding::reduce_statistics(const Tensor& state) const {
  static_assert(offsetof(StepState, loss_sum) == 0 && offsetof(StepState, grad_squares) == sizeof(double));
  // Without owners, each rank has squared the whole gradient already.
  const Tensor sums = state.col_range(0, (has_owners_ ? 2 : 1) * int64_t{sizeof(double)});
  // Only the amaxes of the slots differ between ranks, so the maximum leaves their other fields alone.
  communicator_.run(device_, Payload::statistics,
                    {{.kind = Kind::all_reduce, .tensor = sums, .reduction = Reduction::sum_of_doubles},
                     {.kind = Kind::all_reduce, .tensor = scales_.slots(), .reduction = Reduction::max}});
}

void Sharding::share_weights() const {
  std::vector<Collective> calls;
  std::vector<Transpose> transposes;
  for (const Parameter& parameter : parameters_.all()) {
    if (!parameter.placement.master.sharded()) continue;
    const auto share = [&](const Tensor& tensor) {
      calls.push_back({Kind::broadcast, tensor, parameter.placement.master.owner});
    };
    if (parameter.scale) share(scales_.slots().row_range(*parameter.scale, 1));
    if (parameter.placement.forms.sharded()) continue;
    share(parameter.compute.wide());
    const GemmInput rows = parameter.compute.by_rows(true);
    GemmInput columns = parameter.compute.by_columns(true);
    // Under one scale the transpose holds the same codes, so it need not travel.
    if (rows.data && columns.data && rows.layout == ScaleLayout::tensor) {
      if (!parameter.placement.updates_here()) transposes.push_back({rows.data, columns.data});
      columns = {};
    }
    for (const GemmInput& form : {rows, columns}) {
      share(form.data);
      if (form.layout != ScaleLayout::tensor) share(form.scales);
    }
  }
  communicator_.run(device_, Payload::weights, std::move(calls));
  for (const Transpose& transpose : transposes) device_.run(transpose);
}

void Sharding::share_scales() const {
  communicator_.run(device_, Payload::statistics, {{Kind::broadcast, scales_.slots(), 0}});
}

GemmInput Sharding::read(const Parameter& matrix, Forms form) const {
  const Operand operand = matrix.placement.has_forms_here()
                              ? matrix.compute
                              : parameters_.blank_compute(device_, matrix, form, scales_);
  GemmInput input = form.columns ? operand.by_columns(true) : operand.by_rows(form.rows);
  communicator_.run(device_, Payload::weights,
                    {{Kind::broadcast, input.data, matrix.placement.forms.owner},
                     {Kind::broadcast, input.scales, matrix.placement.forms.owner}});
  return input;
}

}  // namespace quaver
