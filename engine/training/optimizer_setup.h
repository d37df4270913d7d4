#pragma once

#include <vector>

#include "engine/config/config.h"
#include "optim/optimizer.h"

// From a config to what `optim` takes.
namespace quaver {

StepSettings step_settings(const Config& config);
// The rules are new, and serve one Optimizer.
std::vector<UpdateGroup> update_groups(const Config& config);

}  // namespace quaver
