#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "engine/storage/checkpoint_folders.h"

// A run's best checkpoint is the one with the lowest validation loss, and RUN/best is a link to it.
namespace quaver {

constexpr const char* kBestName = "best";

// Among the intact checkpoints in `folder` up to that of `step`, and evaluated as that one is. The earlier
// wins a tie.
std::optional<StepFolder> best_checkpoint(const std::filesystem::path& folder, int64_t step,
                                          const std::function<bool(const StepFolder&)>& is_intact);

// Points the link beside `folder` at `best`, or removes it. Where that is not possible it warns.
void link_best(const std::filesystem::path& folder, const std::optional<StepFolder>& best);

}  // namespace quaver
