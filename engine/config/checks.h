#pragma once

#include "engine/config/given.h"

namespace quaver::config {

// Refuses values that are each possible alone, but not together.
void check_combinations(const Config& config, const Given& given);

}  // namespace quaver::config
