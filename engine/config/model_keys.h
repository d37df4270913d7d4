#pragma once

#include "engine/config/schema.h"

// The keys of the `model` section.
namespace quaver::config {

// Those that choose the family and its task, on which the keys of `data` depend.
void add_family(Schema& s, Config& config);
// The rest, which depend on `data`.
void add_model(Schema& s, Config& config);

}  // namespace quaver::config
