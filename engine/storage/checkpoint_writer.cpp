#include <algorithm>
#include <chrono>
#include <functional>
#include <future>
#include <mutex>
#include <set>

#include "core/log.h"
#include "core/units.h"
#include "engine/io/file.h"
#include "engine/storage/best_checkpoint.h"
#include "engine/storage/checkpoint.h"
#include "engine/storage/checkpoint_folders.h"
#include "engine/storage/checksum.h"
#include "engine/storage/frozen_files.h"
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

// Some file systems, such as those that stand for a bucket, have no hard links.
void link_or_copy(const fs::path& original, const fs::path& path) {
  std::error_code error;
  fs::create_hard_link(original, path, error);
  if (!error) return;
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log::warn("cannot make a hard link to {}: {}. Each checkpoint gets a copy of it", original.string(),
              error.message());
  });
  const MappedFile file(original);
  write_file(path, {.data = {file.bytes()}});
}

std::vector<Manifest::File> write_files(const fs::path& folder, const FileLayouts& files,
                                        const std::vector<LinkedFile>& links) {
  std::vector<Manifest::File> written;
  for (const auto& [original, entry] : links) {
    link_or_copy(original, folder / entry.name);
    written.push_back(entry);
  }
  for (const auto& [name, layout] : files) written.push_back(write_file(folder / name, layout));
  return written;
}

Manifest manifest_of(int64_t step, std::vector<Manifest::File> files, int64_t version) {
  std::ranges::sort(files, {}, &Manifest::File::name);
  if (std::ranges::any_of(files, is_frozen_file, &Manifest::File::name)) version = kFrozenFilesVersion;
  return {step, std::move(files), version};
}

// A name for each step, since another host may still remember the folder that had a name before.
fs::path shared_writing_folder(const fs::path& folder, int64_t step) {
  return folder / fmt::format("{}-{}", kWritingName, step);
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
  bool keeps_best = false;
  std::set<fs::path> known_intact;
  std::future<void> saving;

  // Clears what a killed process left behind.
  void prepare() const {
    create_folder(folder);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (entry.path().filename().native().starts_with(kWritingName)) remove_tree(entry.path());
    }
    std::error_code ignored;
    fs::remove_all(folder / kRemovingName, ignored);
  }

  fs::path step_folder(int64_t step) const { return folder / fmt::format("step-{}", step); }

  // Runs a stage of the save of `bytes` in `writing`, and leaves no trace of that folder if it fails.
  void attempt(const fs::path& writing, int64_t step, int64_t bytes,
               const std::function<void()>& stage) const {
    try {
      stage();
    } catch (const Error& error) {
      std::error_code ignored;
      fs::remove_all(writing, ignored);
      if (dynamic_cast<const DiskFullError*>(&error) == nullptr) throw;
      throw DiskFullError(
          "no room for checkpoint {}: it needs {}, and the disk has {} free ({}); earlier "
          "checkpoints are untouched",
          step_folder(step).string(), exact_bytes(bytes), format_bytes(free_disk_bytes(folder)),
          error.what());
    }
  }

  void begin(const fs::path& writing, int64_t bytes) const {
    prepare();
    // Filling the disk to its last byte would harm whatever else writes to it.
    if (bytes > free_disk_bytes(folder)) throw DiskFullError("nothing was written");
    create_folder(writing);
  }

  void write(const Snapshot& snapshot) {
    const FileLayouts files = lay_out_files(snapshot);
    if (files.empty()) throw Error("the checkpoint of step {} has no files", snapshot.step);
    const fs::path writing = folder / kWritingName;
    attempt(writing, snapshot.step, total_bytes(files), [&] {
      begin(writing, total_bytes(files));
      publish(writing, manifest_of(snapshot.step, write_files(writing, files, snapshot.linked_files),
                                   kOneRankVersion));
    });
  }

  void complete(const Manifest& manifest) {
    const fs::path writing = shared_writing_folder(folder, manifest.step);
    int64_t bytes = 0;
    for (const Manifest::File& file : manifest.files) bytes += file.bytes;
    attempt(writing, manifest.step, bytes, [&] {
      for (const Manifest::File& file : manifest.files) {
        if (MappedFile(writing / file.name).size() != file.bytes)
          throw Error("{} has not the {} bytes that its rank wrote", (writing / file.name).string(),
                      file.bytes);
      }
      publish(writing, manifest);
    });
  }

  void publish(const fs::path& writing, const Manifest& manifest) {
    write_file(writing / kManifestName, {.header = format_manifest(manifest)});
    sync_folder(writing);
    const fs::path target = step_folder(manifest.step);
    const fs::path replaced = fs::path(target) += kReplacedSuffix;
    if (fs::exists(fs::symlink_status(target))) {
      discard(replaced);
      rename_folder(target, replaced);
    }
    rename_folder(writing, target);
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

  std::optional<StepFolder> find_and_link_best(int64_t step) {
    std::optional<StepFolder> best;
    if (keeps_best)
      best = best_checkpoint(folder, step, [this](const StepFolder& one) { return is_intact(one); });
    quaver::link_best(folder, best);
    return best;
  }

  // A damaged checkpoint never counts towards `keep`. Those past `saved_step` wait until the run passes them.
  void remove_old(int64_t saved_step) {
    const std::optional<StepFolder> best = find_and_link_best(saved_step);
    std::set<int64_t> kept;
    for (const StepFolder& candidate : list_step_folders(folder)) {
      if (candidate.step > saved_step) continue;
      if (!kept.contains(candidate.step) &&
          (keep == 0 || (std::ssize(kept) < keep && is_intact(candidate)))) {
        kept.insert(candidate.step);
        continue;
      }
      if (best && best->path == candidate.path) continue;
      try {
        discard(candidate.path);
      } catch (const Error& error) {
        log::warn("{}", error.what());
      }
    }
  }
};

CheckpointWriter::CheckpointWriter(fs::path folder, int64_t keep, bool keeps_best)
    : state_(std::make_unique<State>(State{std::move(folder), keep, keeps_best})) {}

CheckpointWriter::~CheckpointWriter() {
  try {
    wait();
  } catch (const std::exception& error) {
    log::write(log::Level::error, error.what());
  }
}

void CheckpointWriter::check_room(int64_t bytes, int64_t saves, int64_t once_bytes) {
  wait();
  if (saves == 0) return;
  state_->prepare();
  const int64_t free = free_disk_bytes(state_->folder);
  if (bytes + once_bytes > free) {
    throw DiskFullError("no room for a checkpoint in {}: it needs {}, and the disk has {} free",
                        state_->folder.string(), exact_bytes(bytes + once_bytes), format_bytes(free));
  }
  // The oldest goes only once the newest is safe, so one more than are kept exist for a moment.
  const int64_t present = std::ssize(list_step_folders(state_->folder));
  const int64_t more = state_->keep == 0
                           ? saves
                           : std::min(saves - 1, state_->keep + int64_t{state_->keeps_best} - present) + 1;
  if (bytes > 0 && more > (free - once_bytes) / bytes) {
    log::warn(
        "the disk will fill up: {} needs room for {} more checkpoints of {} each, and has {} free; make "
        "room or lower train.keep",
        state_->folder.string(), more, format_bytes(bytes), format_bytes(free));
  }
}

void CheckpointWriter::trust(const Checkpoint& checkpoint) {
  wait();
  state_->known_intact.insert(checkpoint.folder);
}

std::optional<int64_t> CheckpointWriter::link_best(int64_t step) {
  wait();
  const std::optional<StepFolder> best = state_->find_and_link_best(step);
  return best ? std::optional(best->step) : std::nullopt;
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

void CheckpointWriter::begin_shared(int64_t step, int64_t bytes) {
  wait();
  const fs::path writing = shared_writing_folder(state_->folder, step);
  state_->attempt(writing, step, bytes, [&] { state_->begin(writing, bytes); });
}

void CheckpointWriter::complete_shared(int64_t step, std::vector<Manifest::File> files) {
  state_->saving =
      std::async(std::launch::async,
                 [state = state_.get(), manifest = manifest_of(step, std::move(files), kRankFilesVersion)] {
                   state->complete(manifest);
                   state->remove_old(manifest.step);
                 });
}

void CheckpointWriter::abandon_shared(int64_t step) {
  remove_tree(shared_writing_folder(state_->folder, step));
}

void CheckpointWriter::wait() {
  if (state_->saving.valid()) state_->saving.get();
}

bool CheckpointWriter::idle() const {
  return !state_->saving.valid() ||
         state_->saving.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::vector<Manifest::File> write_share(const fs::path& folder, const Snapshot& share) {
  const fs::path writing = shared_writing_folder(folder, share.step);
  std::vector<Manifest::File> files = write_files(writing, lay_out_files(share), share.linked_files);
  sync_folder(writing);
  return files;
}

}  // namespace quaver
