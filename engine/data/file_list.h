#pragma once

#include <filesystem>
#include <vector>

namespace quaver::data {

// The files that an entry of a config stands for, sorted by name: a file, a Megatron-LM prefix, the data
// files under a folder, or a glob, in which ** is any run of folders. None at all is an InputError.
std::vector<std::filesystem::path> list_files(const std::filesystem::path& entry);

}  // namespace quaver::data
