#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "core/portable.h"

// The names under checkpoints/, which the reader and the writer share.
namespace quaver {

// The name that step-N has for the moment in which a new step-N takes its place. It is still a checkpoint.
constexpr std::string_view kReplacedSuffix = ".replaced";

struct StepFolder {
  std::filesystem::path path;
  int64_t step = 0;
};

// Every step-N under `folder`, damaged or not, newest first. None if `folder` does not exist.
std::vector<StepFolder> list_step_folders(const std::filesystem::path& folder);

}  // namespace quaver
