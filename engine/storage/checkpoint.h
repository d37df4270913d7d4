#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/storage/manifest.h"
#include "engine/storage/safetensors.h"

namespace quaver {

// A file of an earlier checkpoint, which a new one shares.
struct LinkedFile {
  std::filesystem::path path;
  Manifest::File entry;
};

// What one checkpoint holds, or one rank's share of that.
struct Snapshot {
  int64_t step = 0;
  std::map<std::string, std::vector<NamedTensor>> tensor_files;  // "model.safetensors" to its tensors
  std::map<std::string, std::string> plain_files;                // "config.yaml" to its contents
  std::shared_ptr<const void> memory;                            // keeps the tensors' bytes alive
  std::vector<LinkedFile> linked_files;
};

// A folder step-N whose manifest and checksums have been verified.
struct Checkpoint {
  std::filesystem::path folder;
  int64_t step = 0;
  std::vector<std::string> files;  // the names in the manifest

  bool contains(const std::string& name) const;
  // The path of a verified file. Throws InputError if the manifest does not list it.
  std::filesystem::path file(const std::string& name) const;
};

// Whether `folder` has a manifest, intact or not.
bool is_checkpoint(const std::filesystem::path& folder);

// Mends a file of frozen weights in a checkpoint whose other files are intact, or throws InputError that says
// why it cannot.
using Repair = std::function<void(const Checkpoint&, const Manifest::File&)>;

bool is_intact_file(const std::filesystem::path& folder, const Manifest::File& file);

// Has the files of a checkpoint verified elsewhere, and gives the names of those that are intact. The others
// are then verified here, which finds their damage.
using Vouch = std::function<std::set<std::string>(const std::filesystem::path& folder, const Manifest&)>;

// Throws InputError that names the damaged file.
Checkpoint open_checkpoint(const std::filesystem::path& folder, const Repair& repair = {},
                           const Vouch& vouch = {});

// The newest intact checkpoint under `folder`, with a warning for each newer, damaged one. Empty if
// there are none at all; an InputError if there are some and none is intact, or if a later version
// of Quaver wrote the newest.
std::optional<Checkpoint> newest_checkpoint(const std::filesystem::path& folder, const Repair& repair = {},
                                            const Vouch& vouch = {});

// Writes checkpoints under one folder, atomically and in the background, and keeps the newest `keep`
// intact ones (all, if it is 0), and the best if `keeps_best`. No other writer may use the folder, which the
// run folder's lock ensures.
class CheckpointWriter {
 public:
  CheckpointWriter(std::filesystem::path folder, int64_t keep, bool keeps_best = false);
  // Waits for a save in progress. Only wait() can report its failure as an exception.
  ~CheckpointWriter();

  // For use before step 1. Throws DiskFullError if one checkpoint of `bytes` does not fit on the disk,
  // and warns if the disk will fill up during the `saves` to come. The first takes `once_bytes` more.
  void check_room(int64_t bytes, int64_t saves, int64_t once_bytes = 0);

  // Spares it verifying this one again when it chooses which to keep.
  void trust(const Checkpoint& checkpoint);

  // Points RUN/best at the best checkpoint up to `step`, as each save does, and gives its step.
  std::optional<int64_t> link_best(int64_t step);

  // Waits for the previous save, then starts this one.
  void save(Snapshot snapshot);

  // A save by several processes. This waits for the previous save, and makes the folder for their shares,
  // which have `bytes` in all. Each then calls write_share, and one of the next two ends the save.
  void begin_shared(int64_t step, int64_t bytes);
  // Starts to make a checkpoint of the files that they have written.
  void complete_shared(int64_t step, std::vector<Manifest::File> files);
  void abandon_shared(int64_t step);

  // Returns once the last save is on disk and its memory released, and rethrows its failure.
  void wait();
  // Whether wait() would return at once. A failed save can so end a run without holding up a sound one.
  bool idle() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Writes and syncs the files of one process, for the save that the writer of `folder` has begun.
std::vector<Manifest::File> write_share(const std::filesystem::path& folder, const Snapshot& share);

}  // namespace quaver
