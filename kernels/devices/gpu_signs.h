#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace quaver {

// What shows, without CUDA, that this process is meant to have an NVIDIA GPU. There is no sign where
// CUDA_VISIBLE_DEVICES hides all of them, or where a container or a job was given none of its host's.
std::optional<std::string> sign_of_gpu(const std::filesystem::path& root = "/");

}  // namespace quaver
