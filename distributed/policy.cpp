#include "distributed/policy.h"

#include <algorithm>
#include <numeric>

namespace quaver {
namespace {

struct Deal {
  std::vector<Cut> masters;    // by parameter
  std::vector<int64_t> loads;  // by rank
};

Deal deal_masters(const std::deque<Parameter>& all, int ranks, int zero) {
  std::vector<std::size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return all[a].own_element_count() > all[b].own_element_count();
  });
  Deal deal{std::vector<Cut>(all.size()), std::vector<int64_t>(ranks)};
  for (const std::size_t index : order) {
    const Parameter& parameter = all[index];
    if (parameter.trainable ? zero < 1 : zero < 3 || !parameter.gemm_only()) continue;
    const auto least = std::ranges::min_element(deal.loads);
    *least += parameter.own_element_count();
    deal.masters[index].owner = static_cast<int>(least - deal.loads.begin());
  }
  return deal;
}

}  // namespace

void place_parameters(ParameterStore& parameters, const World& data, int zero) {
  const Deal deal = deal_masters(parameters.all(), data.size(), zero);
  auto master = deal.masters.begin();
  for (Parameter& parameter : parameters.all()) {
    Placement& placement = parameter.placement;
    placement.rank = data.rank();
    placement.master = *master++;
    if (zero >= 2 && parameter.gemm_only()) placement.gradient = placement.master;
    if (zero >= 3 && parameter.gemm_only()) placement.forms = placement.master;
  }
}

int fullest_owner(const ParameterStore& parameters, int ranks, int zero) {
  const std::vector<int64_t> loads = deal_masters(parameters.all(), ranks, zero).loads;
  return static_cast<int>(std::ranges::max_element(loads) - loads.begin());
}

}  // namespace quaver
