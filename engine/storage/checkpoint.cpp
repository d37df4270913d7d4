#include "engine/storage/checkpoint.h"

#include <algorithm>
#include <charconv>

#include "core/log.h"
#include "engine/io/file.h"
#include "engine/storage/checkpoint_folders.h"
#include "engine/storage/checksum.h"
#include "engine/storage/frozen_files.h"
#include "engine/storage/manifest.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

std::optional<int64_t> step_in_name(std::string_view name) {
  constexpr std::string_view kPrefix = "step-";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  if (name.ends_with(kReplacedSuffix)) name.remove_suffix(kReplacedSuffix.size());
  int64_t step = -1;
  std::from_chars(name.data(), name.data() + name.size(), step);
  // Any other spelling, such as step-007 or step-7-best, is the user's own folder.
  return step >= 0 && std::to_string(step) == name ? std::optional(step) : std::nullopt;
}

void verify_file(const fs::path& path, const Manifest::File& expected) {
  const MappedFile file(path);
  if (file.size() != expected.bytes) {
    throw InputError("{} is damaged: it has {} bytes, expected {}", path.string(), file.size(),
                     expected.bytes);
  }
  constexpr int64_t kResidentBytes = 64 << 20;
  Checksum checksum;
  for (int64_t offset = 0; offset < file.size(); offset += kResidentBytes) {
    checksum.add(file.bytes().subspan(offset, std::min(kResidentBytes, file.size() - offset)));
    file.release_pages();
  }
  if (checksum.value() != expected.checksum) {
    throw InputError("{} is damaged: its checksum is {:016x}, expected {:016x}", path.string(),
                     checksum.value(), expected.checksum);
  }
}

void verify_or_repair(const Checkpoint& checkpoint, const Manifest::File& file, const Repair& repair) {
  try {
    verify_file(checkpoint.folder / file.name, file);
  } catch (const InputError& damage) {
    if (!repair) throw;
    try {
      repair(checkpoint, file);
    } catch (const Error& failure) {
      throw InputError("{}; {}", damage.what(), failure.what());
    }
    log::warn("{}. It is now restored from the model that the run began with", damage.what());
  }
}

}  // namespace

std::vector<StepFolder> list_step_folders(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    throw InputError("cannot read {}: {}", folder.string(), error.message());
  }
  std::vector<StepFolder> found;
  for (const fs::directory_entry& entry : entries) {
    if (const auto step = step_in_name(entry.path().filename().native()))
      found.push_back({entry.path(), *step});
  }
  std::sort(found.begin(), found.end(), [](const StepFolder& a, const StepFolder& b) {
    return a.step != b.step ? a.step > b.step : a.path < b.path;
  });
  return found;
}

bool Checkpoint::contains(const std::string& name) const {
  return std::find(files.begin(), files.end(), name) != files.end();
}

fs::path Checkpoint::file(const std::string& name) const {
  if (!contains(name)) throw InputError("{}: the checkpoint has no {}", folder.string(), name);
  return folder / name;
}

bool is_checkpoint(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kManifestName, ignored);
}

bool is_intact_file(const fs::path& folder, const Manifest::File& file) {
  try {
    verify_file(folder / file.name, file);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

Checkpoint open_checkpoint(const fs::path& folder, const Repair& repair, const Vouch& vouch) {
  const fs::path path = folder / kManifestName;
  const MappedFile text(path);
  if (text.size() > kMaxManifestBytes) {
    throw InputError("{}: {} bytes are over the limit of {}", path.string(), text.size(), kMaxManifestBytes);
  }
  const Manifest manifest = parse_manifest(text.text(), path.string());
  const std::set<std::string> intact = vouch ? vouch(folder, manifest) : std::set<std::string>();
  Checkpoint checkpoint{folder, manifest.step};
  for (const Manifest::File& file : manifest.files) {
    if (!is_frozen_file(file.name) && !intact.contains(file.name)) verify_file(folder / file.name, file);
    checkpoint.files.push_back(file.name);
  }
  for (const Manifest::File& file : manifest.files) {
    if (is_frozen_file(file.name) && !intact.contains(file.name)) verify_or_repair(checkpoint, file, repair);
  }
  return checkpoint;
}

std::optional<Checkpoint> newest_checkpoint(const fs::path& folder, const Repair& repair,
                                            const Vouch& vouch) {
  const std::vector<StepFolder> candidates = list_step_folders(folder);
  if (candidates.empty()) return std::nullopt;
  for (const StepFolder& candidate : candidates) {
    try {
      Checkpoint checkpoint = open_checkpoint(candidate.path, repair, vouch);
      if (checkpoint.step == candidate.step) return checkpoint;
      log::warn("skipping checkpoint {}: its manifest is that of step {}", candidate.path.string(),
                checkpoint.step);
    } catch (const NewerFormatError&) {
      throw;
    } catch (const InputError& error) {
      log::warn("skipping checkpoint {}: {}", candidate.path.filename().string(), error.what());
    }
  }
  throw InputError("no checkpoint in {} is intact; restore one, or move the folder away to start from step 0",
                   folder.string());
}

}  // namespace quaver
