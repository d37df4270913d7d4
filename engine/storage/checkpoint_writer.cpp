#include <algorithm>
#include <chrono>
#include <future>
#include <set>

#include "core/log.h"
#include "core/units.h"
#include "engine/io/file.h"
#include "engine/storage/checkpoint.h"
#include "engine/storage/checkpoint_folders.h"
#include "engine/storage/checksum.h"
#include "engine/storage/manifest.h"

// A checkpoint gets the name step-N by a rename once it is on disk, and loses it by a rename before it is
// removed. Whenever the process dies, every step-N is therefore whole.
namespace quaver {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWritingName = ".writing";
constexpr std::string_view kRemovingName = ".removing";

// A plain file is a header with no data.
using FileLayouts = std::map<std::string, SafetensorsLayout>;

FileLayouts lay_out_files(const Snapshot& snapshot) {
  FileLayouts files;
  const auto add = [&](const std::string& name, SafetensorsLayout layout) {
    if (!is_checkpoint_file_name(name) || !files.emplace(name, std::move(layout)).second) {
      throw Error("a checkpoint cannot hold a file named \"{}\"", name);
    }
  };
  for (const auto& [name, tensors] : snapshot.tensor_files) add(name, lay_out_safetensors(tensors));
  for (const auto& [name, contents] : snapshot.plain_files) add(name, {.header = contents});
  if (files.empty()) throw Error("the checkpoint of step {} has no files", snapshot.step);
  return files;
}

int64_t total_bytes(const FileLayouts& files) {
  int64_t bytes = 0;
  for (const auto& [name, layout] : files) {
    bytes += std::ssize(layout.header);
    for (const std::span<const std::byte> piece : layout.data) bytes += std::ssize(piece);
  }
  return bytes;
}

Manifest::File write_file(const fs::path& path, const SafetensorsLayout& layout) {
  OutputFile file(path);
  Checksum checksum;
  int64_t bytes = 0;
  const auto write = [&](std::span<const std::byte> piece) {
    checksum.add(piece);
    file.write(piece);
    bytes += std::ssize(piece);
  };
  write(std::as_bytes(std::span(layout.header)));
  for (const std::span<const std::byte> piece : layout.data) write(piece);
  file.sync();
  return {path.filename(), bytes, checksum.value()};
}

void rename_folder(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) throw Error("cannot rename {} to {}: {}", from.string(), to.string(), error.message());
}

void remove_tree(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw Error("cannot remove {}: {}", path.string(), error.message());
}

std::string exact_bytes(int64_t bytes) { return fmt::format("{} bytes ({})", bytes, format_bytes(bytes)); }

}  // namespace

struct CheckpointWriter::State {
  fs::path folder;
  int64_t keep = 0;
  std::set<fs::path> known_intact;
  std::future<void> saving;

  // Clears what a killed process left behind.
  void prepare() const {
    create_folder(folder);
    remove_tree(folder / kWritingName);
    std::error_code ignored;
    fs::remove_all(folder / kRemovingName, ignored);
  }

  void write(const Snapshot& snapshot) {
    const fs::path target = folder / fmt::format("step-{}", snapshot.step);
    const FileLayouts files = lay_out_files(snapshot);
    try {
      prepare();
      write_folder(snapshot.step, files);
      publish(target);
    } catch (const Error& error) {
      std::error_code ignored;
      fs::remove_all(folder / kWritingName, ignored);
      if (dynamic_cast<const DiskFullError*>(&error) == nullptr) throw;
      throw DiskFullError(
          "no room for checkpoint {}: it needs {}, and the disk has {} free ({}); earlier "
          "checkpoints are untouched",
          target.string(), exact_bytes(total_bytes(files)), format_bytes(free_disk_bytes(folder)),
          error.what());
    }
  }

  void write_folder(int64_t step, const FileLayouts& files) const {
    // Filling the disk to its last byte would harm whatever else writes to it.
    if (total_bytes(files) > free_disk_bytes(folder)) throw DiskFullError("nothing was written");
    const fs::path writing = folder / kWritingName;
    create_folder(writing);
    Manifest manifest{.step = step};
    for (const auto& [name, layout] : files) manifest.files.push_back(write_file(writing / name, layout));
    write_file(writing / kManifestName, {.header = format_manifest(manifest)});
    sync_folder(writing);
  }

  void publish(const fs::path& target) {
    const fs::path replaced = fs::path(target) += kReplacedSuffix;
    if (fs::exists(fs::symlink_status(target))) {
      discard(replaced);
      rename_folder(target, replaced);
    }
    rename_folder(folder / kWritingName, target);
    sync_folder(folder);
    known_intact.insert(target);
  }

  void discard(const fs::path& checkpoint) {
    if (!fs::exists(fs::symlink_status(checkpoint))) return;
    known_intact.erase(checkpoint);
    rename_folder(checkpoint, folder / kRemovingName);
    remove_tree(folder / kRemovingName);
  }

  bool is_intact(const StepFolder& candidate) {
    if (known_intact.contains(candidate.path)) return true;
    try {
      if (open_checkpoint(candidate.path).step != candidate.step) return false;
    } catch (const NewerFormatError&) {
      return true;
    } catch (const InputError&) {
      return false;
    }
    known_intact.insert(candidate.path);
    return true;
  }

  // A damaged checkpoint never counts towards `keep`. Those past `saved_step` wait until the run passes them.
  void remove_old(int64_t saved_step) {
    std::set<int64_t> kept;
    for (const StepFolder& candidate : list_step_folders(folder)) {
      if (candidate.step > saved_step) continue;
      if (!kept.contains(candidate.step) &&
          (keep == 0 || (std::ssize(kept) < keep && is_intact(candidate)))) {
        kept.insert(candidate.step);
        continue;
      }
      try {
        discard(candidate.path);
      } catch (const Error& error) {
        log::warn("{}", error.what());
      }
    }
  }
};

CheckpointWriter::CheckpointWriter(fs::path folder, int64_t keep)
    : state_(std::make_unique<State>(State{std::move(folder), keep})) {}

CheckpointWriter::~CheckpointWriter() {
  try {
    wait();
  } catch (const std::exception& error) {
    log::write(log::Level::error, error.what());
  }
}

void CheckpointWriter::check_room(int64_t bytes, int64_t saves) {
  wait();
  if (saves == 0) return;
  state_->prepare();
  const int64_t free = free_disk_bytes(state_->folder);
  if (bytes > free) {
    throw DiskFullError("no room for a checkpoint in {}: it needs {}, and the disk has {} free",
                        state_->folder.string(), exact_bytes(bytes), format_bytes(free));
  }
  // The oldest goes only once the newest is safe, so keep + 1 exist for a moment.
  const int64_t present = std::ssize(list_step_folders(state_->folder));
  const int64_t more = state_->keep == 0 ? saves : std::min(saves - 1, state_->keep - present) + 1;
  if (bytes > 0 && more > free / bytes) {
    log::warn(
        "the disk will fill up: {} needs room for {} more checkpoints of {} each, and has {} free; make "
        "room or lower train.keep",
        state_->folder.string(), more, format_bytes(bytes), format_bytes(free));
  }
}

void CheckpointWriter::save(Snapshot snapshot) {
  wait();
  state_->saving =
      std::async(std::launch::async, [state = state_.get(), given = std::move(snapshot)]() mutable {
        // Moved here so that the memory is released before wait() returns, after a failure too.
        const Snapshot owned = std::move(given);
        state->write(owned);
        state->remove_old(owned.step);
      });
}

void CheckpointWriter::wait() {
  if (state_->saving.valid()) state_->saving.get();
}

bool CheckpointWriter::idle() const {
  return !state_->saving.valid() ||
         state_->saving.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace quaver
