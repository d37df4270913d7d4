#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/storage/safetensors.h"

namespace quaver {

// What one checkpoint holds.
struct Snapshot {
  int64_t step = 0;
  std::map<std::string, std::vector<NamedTensor>> tensor_files;  // "model.safetensors" to its tensors
  std::map<std::string, std::string> plain_files;                // "config.yaml" to its contents
  std::shared_ptr<const void> memory;                            // keeps the tensors' bytes alive
};

// A folder step-N whose manifest and checksums have been verified.
struct Checkpoint {
  std::filesystem::path folder;
  int64_t step = 0;
};

// Throws InputError that names the damaged file.
Checkpoint open_checkpoint(const std::filesystem::path& folder);

// The newest intact checkpoint under `folder`, with a warning for each newer, damaged one. Empty if
// there are none at all; an InputError if there are some and none is intact.
std::optional<Checkpoint> newest_checkpoint(const std::filesystem::path& folder);

// Writes checkpoints under one folder, atomically and in the background, and keeps the newest `keep`.
class CheckpointWriter {
 public:
  CheckpointWriter(std::filesystem::path folder, int64_t keep);
  ~CheckpointWriter();

  // Waits for the previous save, then starts this one.
  void save(Snapshot snapshot);
  // Returns once the last save is on disk and its memory released, and rethrows its failure.
  void wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quaver
