#include "distributed/policy.h"

#include "distributed/data_links.h"
#include "params/replacer.h"

namespace quaver {

void place_parameters(ParameterStore& parameters, const Precision& precision, const Mesh& mesh, int zero) {
  const int ranks = mesh.data.size();
  for (Parameter& parameter : parameters.all()) {
    Placement& placement = parameter.placement;
    const bool has_rows = parameter.own_rows() >= ranks;
    const bool matrix = has_rows && parameter.gemm_only() && parameter.unit != nullptr;
    placement.sharded_forms = matrix && zero >= 3;
    placement.sharded_gradient = matrix && parameter.trainable && zero >= 2;
    placement.sharded_master = placement.sharded_forms || (has_rows && parameter.trainable && zero >= 1);
    if (replacement_of(parameter, precision).route == Route::scaled) {
      placement.cut = {ranks, DataLinks::staged_shard(mesh)};
    } else if (placement.sharded_master) {
      placement.cut = {ranks, mesh.data.rank()};
    }
  }
}

}  // namespace quaver
