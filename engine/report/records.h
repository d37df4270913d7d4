#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/portable.h"

// What a run records as it goes, a JSON object a line. Steps never decrease along a file.
namespace quaver {

constexpr std::string_view kMetricsName = "metrics.jsonl";  // StepMetrics and Evaluation
constexpr std::string_view kScalesName = "scales.jsonl";    // ScaleSample
constexpr int64_t kMaxRecordBytes = 16 << 20;

struct StepMetrics {
  int64_t step = 0;  // from 1
  float loss = 0;
  float grad_norm = 0;
  float lr = 0;
  float tokens_per_s = 0;
  bool skipped = false;
  // Totals since step 1. Earlier versions of Quaver recorded none.
  struct Totals {
    int64_t tokens = 0;
    double elapsed_s = 0;
    float epoch = 0;
  };
  std::optional<Totals> totals;
  std::optional<float> mfu;  // on a GPU
};

struct Evaluation {
  int64_t step = 0;
  float val_loss = 0;
  std::optional<float> accuracy;  // these two are for model.task
  std::optional<float> f1;
};

// The state of one FP8 tensor's delayed scale, after a step.
struct ScaleHealth {
  std::string name;  // "layers.3.mlp.up.input", ".weight" or ".grad"
  float scale = 1;
  float range_used = 0;  // the step's amax times the scale it was cast with, over the largest FP8 value
};

struct ScaleSample {
  int64_t step = 0;
  std::vector<ScaleHealth> tensors;
};

using Record = std::variant<StepMetrics, Evaluation, ScaleSample>;

int64_t step_of(const Record& record);

// Digits that give the same FP32 value back, or null if it is not finite.
std::string json_number(float value);

// One line, with its newline.
std::string format_record(const Record& record);
// Throws InputError that starts with `place`. A null becomes NaN, and unknown keys are ignored.
Record parse_record(std::string_view line, const std::string& place);

// Visits the records of a file in order. Damaged lines are skipped with one warning, and an unfinished
// last line with none: the run may be writing it.
void read_records(const std::filesystem::path& path, const std::function<void(const Record&)>& visit);

// The last StepMetrics of a file, read from its end.
std::optional<StepMetrics> last_step_metrics(const std::filesystem::path& path);

// Cuts a file off after its last record of `step` or earlier, and says whether that record is the
// evaluation of `step`. The cost grows with what is cut, and it needs no free disk.
bool drop_records_after(const std::filesystem::path& path, int64_t step);

}  // namespace quaver
