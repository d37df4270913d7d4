#pragma once

#include "engine/config/given.h"

namespace quaver::config {

// Refuses values that are each possible alone, but not together.
void check_combinations(const Config& config, const Given& given);

// Why `ranks` ranks cannot share each layer and compute what one does; empty if they can.
std::string split_obstacle(const Config& config, int64_t ranks);

}  // namespace quaver::config
