#pragma once

#include <filesystem>
#include <vector>

#include "core/portable.h"

namespace quaver::config {

// [sequence, sequence] from a text file with a line a query and a digit a key, where 1 hides the key.
// Spaces, commas, blank lines and # comments are ignored.
std::vector<uint8_t> read_mask_file(const std::filesystem::path& path, int64_t sequence);

}  // namespace quaver::config
