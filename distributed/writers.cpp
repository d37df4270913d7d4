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
    const int owner = placement.master.sharded() ? placement.master.owner : least_loaded(data_loads);
    const int group = owner * mesh.tensor.size();
    const int summary = group + (placement.split ? 0 : least_loaded(tensor_loads));
    ranks_[&parameter] = {placement.split ? group + mesh.tensor.rank() : summary, summary};
  }
}

}  // namespace quaver
