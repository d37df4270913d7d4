#pragma once

#include "engine/config/schema.h"

namespace quaver::config {

// optimizer.kind, which goes before the keys whose defaults it changes.
void add_optimizer_kind(Schema& schema, Config& config);
// The rates and decays by role, Muon's momentum and the average of the weights. They go after optimizer.lr.
void add_update_rules(Schema& schema, Config& config);

// Whether the defaults are those for pre-training with Muon.
inline bool pretrains_with_muon(const Config& config) {
  return config.optimizer.kind == OptimizerKind::muon && !config.model_from;
}

}  // namespace quaver::config
