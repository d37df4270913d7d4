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
                   const ScaleTable& scales, int zero, int64_t bucket)
    : device_(device),
      communicator_(communicator),
      parameters_(parameters),
      scales_(scales),
      reducer_(device, communicator, bucket),
      zero_(zero),
      rank_(communicator.world().rank()) {
  const std::vector<int> owners = assign_owners(parameters, communicator.world().size(), zero);
  auto owner = owners.begin();
  for (Parameter& parameter : parameters.all()) {
    parameter.home = {.owner = *owner, .here = *owner == kEveryRank || *owner == rank_};
    if (*owner++ == kEveryRank || !parameter.gemm_only) continue;
    if (zero >= 2) parameter.home.gradient_exchange = this;
    if (zero >= 3) parameter.home.weight_exchange = this;
  }
}

std::vector<Tensor> Sharding::gradient_runs(bool narrow) const {
  std::vector<Tensor> runs(communicator_.world().size());
  for (int rank = 0; rank < std::ssize(runs); ++rank) {
    runs[rank] = parameters_.gradient_run(narrow, [&](const Parameter& parameter) {
      return parameter.home.owner == rank && parameter.home.gradient_exchange == nullptr;
    });
  }
  return runs;
}

void Sharding::reduce_gradients() const {
  if (zero_ == 0) {
    communicator_.run(Payload::gradients, {{Kind::all_reduce, parameters_.gradients()}});
    return reducer_.all_reduce(parameters_.narrow_gradients());
  }
  const std::vector<Tensor> ordinary = gradient_runs(false);
  const std::vector<Tensor> narrow = gradient_runs(true);
  std::vector<Collective> calls(ordinary.size());
  for (int rank = 0; rank < std::ssize(calls); ++rank) calls[rank] = {Kind::reduce, ordinary[rank], rank};
  communicator_.run(Payload::gradients, std::move(calls));
  reducer_.reduce_scatter(narrow);
  // The optimizer clears this rank's own.
  for (int rank = 0; rank < std::ssize(ordinary); ++rank) {
    for (const Tensor& sent : {ordinary[rank], narrow[rank]}) {
      if (sent && rank != rank_) device_.run(Zero{sent});
    }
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
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.home.owner == kEveryRank) continue;
    const auto share = [&](const Tensor& tensor) {
      calls.push_back({Kind::broadcast, tensor, parameter.home.owner});
    };
    if (parameter.scale) share(scales_.slots().row_range(*parameter.scale, 1));
    if (parameter.home.weight_exchange != nullptr) continue;
    share(parameter.compute.wide());
    for (const GemmInput& form : {parameter.compute.by_rows(true), parameter.compute.by_columns(true)}) {
      share(form.data);
      if (form.layout != ScaleLayout::tensor) share(form.scales);
    }
  }
  communicator_.run(Payload::weights, std::move(calls));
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

void Sharding::add_gradient(const Parameter& matrix, const std::function<void(const Tensor&)>& add) const {
  // The owner's sum so far must not pass through FP8, but it can take part in an FP32 reduction.
  const Tensor part = matrix.home.here && !matrix.narrow
                          ? matrix.grad
                          : device_.zeros(parameters_.gradient_type(matrix.narrow), matrix.rows, matrix.cols);
  add(part);
  if (!matrix.narrow) return communicator_.run(Payload::gradients, {{Kind::reduce, part, matrix.home.owner}});
  reducer_.reduce(part.reshaped(1, part.size()), matrix.home.owner,
                  matrix.home.here ? matrix.grad.reshaped(1, part.size()) : Tensor{});
}

}  // namespace quaver
