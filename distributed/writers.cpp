#include "distributed/writers.h"

#include <algorithm>

namespace quaver {

Writers::Writers(const ParameterStore& parameters, const Mesh& mesh) {
  std::vector<int64_t> data_loads(mesh.data.size());
  std::vector<int64_t> tensor_loads(mesh.tensor.size());
  for (const Parameter& parameter : parameters.all()) {
    const auto least_loaded = [&](std::vector<int64_t>& loads) {
      const auto least = std::ranges::min_element(loads);
      *least += parameter.own_element_count();
      return static_cast<int>(least - loads.begin());
    };
    const Placement& placement = parameter.placement;
    const int place = placement.split ? 0 : least_loaded(tensor_loads);
    const int group = placement.sharded_master ? 0 : least_loaded(data_loads);
    ranks_[&parameter] = {(placement.sharded_master ? mesh.data.rank() : group) * mesh.tensor.size() +
                              (placement.split ? mesh.tensor.rank() : place),
                          group * mesh.tensor.size() + place};
  }
}

}  // namespace quaver
