#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/config/config.h"

namespace quaver {

// Reads a YAML file and those it extends, then applies `overrides`, each "section.key=value".
// Throws InputError with file, line and cause.
Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// Every key with its resolved value. Loading the result gives the same config.
std::string to_yaml(const Config& config);

}  // namespace quaver
