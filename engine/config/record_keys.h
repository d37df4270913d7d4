#pragma once

#include "engine/config/schema.h"

// The keys that say how records are read and laid out, which `quaver tokenize` takes too.
namespace quaver::config {

void add_record_keys(Schema& schema, DataConfig& data);

// The defaults, with "data.key=value" for some of those keys.
DataConfig record_settings(const std::vector<std::string>& overrides);

}  // namespace quaver::config
