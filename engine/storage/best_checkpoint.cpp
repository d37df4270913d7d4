#include "engine/storage/best_checkpoint.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "engine/io/file.h"
#include "engine/storage/manifest.h"
#include "engine/storage/progress.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

std::optional<Progress> progress_in(const fs::path& checkpoint) {
  try {
    return read_progress(checkpoint / kProgressFile);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// A program that follows links makes a folder of this one when it copies a run.
bool is_copied_link(const fs::path& link, const fs::path& folder) {
  try {
    const std::string text = read_whole_file(link / kManifestName, kMaxManifestBytes);
    const fs::path original = folder / fmt::format("step-{}", parse_manifest(text, link).step);
    return text == read_whole_file(original / kManifestName, kMaxManifestBytes);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

std::optional<StepFolder> best_checkpoint(const fs::path& folder, int64_t step,
                                          const std::function<bool(const StepFolder&)>& is_intact) {
  std::optional<uint64_t> yardstick;
  std::vector<std::pair<float, StepFolder>> evaluated;
  for (const StepFolder& candidate : list_step_folders(folder)) {
    const std::optional<Progress> progress =
        candidate.step <= step ? progress_in(candidate.path) : std::nullopt;
    if (!progress) continue;
    if (!yardstick) yardstick = progress->yardstick;
    if (progress->val_loss && progress->yardstick == yardstick)
      evaluated.emplace_back(*progress->val_loss, candidate);
  }
  std::ranges::stable_sort(evaluated, {},
                           [](const auto& entry) { return std::pair(entry.first, entry.second.step); });
  for (const auto& [loss, candidate] : evaluated) {
    if (is_intact(candidate)) return candidate;
  }
  return std::nullopt;
}

void link_best(const fs::path& folder, const std::optional<StepFolder>& best) {
  const fs::path link = folder.parent_path() / kBestName;
  std::error_code error;
  if (!best) {
    if (fs::read_symlink(link, error).parent_path() == folder.filename()) fs::remove(link, error);
    return;
  }
  // Relative, so that it holds in a run that is moved or copied.
  const fs::path target = folder.filename() / best->path.filename();
  if (fs::read_symlink(link, error) == target) return;
  const fs::path fresh = folder / ".best";
  fs::remove_all(fresh, error);
  if (!fs::is_symlink(link, error) && is_copied_link(link, folder)) {
    fs::rename(link, fresh, error);
    fs::remove_all(fresh, error);
  }
  if (const fs::file_status there = fs::symlink_status(link, error);
      fs::exists(there) && !fs::is_symlink(there)) {
    error = std::make_error_code(std::errc::file_exists);
  } else {
    fs::create_symlink(target, fresh, error);
  }
  if (!error) fs::rename(fresh, link, error);
  if (!error) return sync_folder(folder.parent_path());
  log::warn("cannot link {} to the best checkpoint, {}: {}", link.string(), best->path.string(),
            error.message());
}

}  // namespace quaver
