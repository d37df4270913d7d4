#pragma once

#include "engine/training/memory_plan.h"
#include "tools/cli/output.h"

// What `plan` says about parameters: where each went, and what a matrix's costs.
namespace quaver::cli {

void print_parameters(const MemoryPlan& plan);
// Null if the rank updates no matrix.
JsonObject matrix_bytes_json(const MemoryPlan& plan);
JsonObject routes_json(const ParameterReport& report);

}  // namespace quaver::cli
