#include "distributed/sharding.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace quaver {
namespace {

using Kind = Collective::Kind;

}  // namespace

std::vector<int> assign_owners(const ParameterStore& parameters, int ranks, int zero) {
  const std::deque<Parameter>& all = parameters.all();
  std::vector<std::size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return all[a].element_count() > all[b].element_count();
  });
  std::vector<int> owners(all.size(), kEveryRank);
  std::vector<int64_t> loads(ranks);
  for (const std::size_t index : order) {
    const Parameter& parameter = all[index];
    if (parameter.trainable ? zero < 1 : zero < 3 || !parameter.gemm_only) continue;
    const auto least = std::min_element(loads.begin(), loads.end());
    *least += parameter.element_count();
    owners[index] = static_cast<int>(least - loads.begin());
  }
  return owners;
}

Sharding::Sharding(Device& device, Communicator& communicator, ParameterStore& parameters,
                   const ScaleTable& scales, int zero)
    : device_(device), communicator_(communicator), parameters_(parameters), scales_(scales), zero_(zero) {
  const std::vector<int> owners = assign_owners(parameters, communicator.world().size(), zero);
  auto owner = owners.begin();
  for (Parameter& parameter : parameters.all()) {
    parameter.home = {.owner = *owner, .here = *owner == kEveryRank || *owner == communicator.world().rank()};
    if (*owner++ == kEveryRank || !parameter.gemm_only) continue;
    if (zero >= 2) parameter.home.gradient_exchange = this;
    if (zero >= 3) parameter.home.weight_exchange = this;
  }
}

void Sharding::reduce_statistics(const Tensor& state) const {
  static_assert(offsetof(StepState, loss_sum) == 0 && offsetof(StepState, grad_squares) == sizeof(double));
  // Without owners, each rank has squared the whole gradient already.
  const Tensor sums = state.col_range(0, (zero_ == 0 ? 1 : 2) * int64_t{sizeof(double)});
  // Only the amaxes of the slots differ between ranks, so the maximum leaves their other fields alone.
  communicator_.run(Payload::statistics,
                    {{.kind = Kind::all_reduce, .tensor = sums, .reduction = Reduction::sum_of_doubles},
                     {.kind = Kind::all_reduce, .tensor = scales_.slots(), .reduction = Reduction::max}});
}

void Sharding::share_weights() const {
  std::vector<Collective> calls;
  std::vector<Transpose> transposes;
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.home.owner == kEveryRank) continue;
    const auto share = [&](const Tensor& tensor) {
      calls.push_back({Kind::broadcast, tensor, parameter.home.owner});
    };
    if (parameter.scale) share(scales_.slots().row_range(*parameter.scale, 1));
    if (parameter.home.weight_exchange != nullptr) continue;
    share(parameter.compute.wide());
    const GemmInput rows = parameter.compute.by_rows(true);
    GemmInput columns = parameter.compute.by_columns(true);
    // Under one scale the transpose holds the same codes, so it need not travel.
    if (rows.data && columns.data && rows.layout == ScaleLayout::tensor) {
      if (!parameter.home.here) transposes.push_back({rows.data, columns.data});
      columns = {};
    }
    for (const GemmInput& form : {rows, columns}) {
      share(form.data);
      if (form.layout != ScaleLayout::tensor) share(form.scales);
    }
  }
  communicator_.run(Payload::weights, std::move(calls));
  for (const Transpose& transpose : transposes) device_.run(transpose);
}

void Sharding::share_scales() const {
  communicator_.run(Payload::statistics, {{Kind::broadcast, scales_.slots(), 0}});
}

GemmInput Sharding::read(const Parameter& matrix, Forms form) const {
  const Operand operand =
      matrix.home.here ? matrix.compute : parameters_.blank_compute(device_, matrix, form, scales_);
  GemmInput input = form.columns ? operand.by_columns(true) : operand.by_rows(form.rows);
  communicator_.run(Payload::weights, {{Kind::broadcast, input.data, matrix.home.owner},
                                       {Kind::broadcast, input.scales, matrix.home.owner}});
  return input;
}

}  // namespace quaver
