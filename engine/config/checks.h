#pragma once

#include "engine/config/given.h"

namespace quaver::config {

// Refuses settings that the schema knows and the trainer cannot run.
void refuse_unsupported(const Config& config, const Given& given);

// Refuses values that are each possible alone, but not together.
void check_combinations(const Config& config, const Given& given);

}  // namespace quaver::config
