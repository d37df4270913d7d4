#pragma once

#include <filesystem>
#include <vector>

namespace quaver::data {

bool is_glob(const std::filesystem::path& path);

// The files that match, sorted by name and without hidden ones. ** is any run of folders.
std::vector<std::filesystem::path> matching_files(const std::filesystem::path& pattern);

}  // namespace quaver::data
