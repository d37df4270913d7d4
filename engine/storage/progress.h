#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/report/records.h"

namespace quaver {

constexpr const char* kProgressFile = "progress.json";

// A data file as a run found it.
struct DataFingerprint {
  std::string name;
  int64_t bytes = 0;
  uint64_t checksum = 0;
};

// What a checkpoint knows of its run, besides the model and the optimizer.
struct Progress {
  int64_t samples = 0;  // read so far, which is the place in the training data
  int64_t tokens = 0;   // in those, without padding
  std::vector<DataFingerprint> data;

  uint64_t yardstick = 0;            // the same for evaluations that can be compared
  std::optional<float> val_loss;     // of the checkpoint's own step; finite
  std::optional<Evaluation> lowest;  // of all evaluations so far with this yardstick
  bool owes_evaluation = false;      // a signal cut that of the checkpoint's step short
};

std::string format_progress(const Progress& progress);
// `place` names the file in messages.
Progress parse_progress(std::string_view text, const std::string& place);
Progress read_progress(const std::filesystem::path& file);

}  // namespace quaver
