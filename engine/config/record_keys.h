#pragma once

#include <ctime>

#include "engine/config/schema.h"

// The keys that say how records are read and laid out, which `quaver tokenize` takes too.
namespace quaver::config {

void add_record_keys(Schema& schema, DataConfig& data);

// The start of the day YYYY-MM-DD, in UTC.
std::optional<std::time_t> parse_date(const std::string& text);

// The defaults, with "data.key=value" for some of those keys.
DataConfig record_settings(const std::vector<std::string>& overrides);

}  // namespace quaver::config
