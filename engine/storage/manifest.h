#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/portable.h"

namespace quaver {

constexpr std::string_view kManifestName = "manifest.json";
constexpr int64_t kMaxManifestBytes = 16 << 20;
// Raised whenever an earlier Quaver would misread a new checkpoint.
constexpr int64_t kCheckpointVersion = 3;
// A checkpoint has the lowest version that will do.
constexpr int64_t kOneRankVersion = 1;
constexpr int64_t kRankFilesVersion = 2;    // files for each rank; see tensor_files.h
constexpr int64_t kFrozenFilesVersion = 3;  // see frozen_files.h

// The list of a checkpoint's files.
struct Manifest {
  struct File {
    std::string name;  // directly inside the checkpoint's folder
    int64_t bytes = 0;
    uint64_t checksum = 0;  // XXH3, 64 bits, seed 0

    bool operator==(const File&) const = default;
  };

  int64_t step = 0;
  std::vector<File> files;
  int64_t version = kOneRankVersion;

  bool operator==(const Manifest&) const = default;
};

// A checkpoint from a later Quaver. It is not damaged, so it must be neither skipped nor replaced.
class NewerFormatError : public InputError {
 public:
  using InputError::InputError;
};

// Whether a manifest may list `name`: letters, digits, '.', '-' and '_', with no leading dot.
bool is_checkpoint_file_name(std::string_view name);

std::string format_manifest(const Manifest& manifest);
// `place` names the file in messages.
Manifest parse_manifest(std::string_view text, const std::string& place);

}  // namespace quaver
