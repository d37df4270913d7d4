#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/portable.h"

// A run's records, reduced to what a page can show however long the run is.
namespace quaver {

constexpr int64_t kMaxCurvePoints = 600;
constexpr int64_t kMaxScaleColumns = 100;
// A tensor whose amax stays put uses exactly the whole range, give or take a rounding. Half of E4M3's top
// step further, a value would still round to the largest code.
constexpr float kClipsAbove = 464.0F / 448.0F;

struct CurvePoint {
  int64_t step = 0;
  float value = 0;
};
// Finite values only. On a long run a point stands for the steps since the point before it. Their number is
// a power of two, so runs of different lengths have points in common.
using Curve = std::vector<CurvePoint>;

// The largest range_used among one layer's tensors of one kind, over each stretch of steps.
struct ScaleRow {
  std::string layer;              // "layers.3"
  std::string kind;               // "input", "weight" or "grad"
  std::vector<float> range_used;  // by column; negative where there is no sample
};

struct ClippedTensor {
  std::string name;
  int64_t times = 0;  // samples with range_used above kClipsAbove
  CurvePoint worst;
};

struct RunSummary {
  std::map<std::string, std::string> settings;  // of config.yaml, if there is one: "fp8.enabled" to "true"
  int64_t last_step = 0;
  int64_t skipped_steps = 0;
  // NaN where the run has no such figure.
  float final_loss = 0;  // the mean over the last hundredth of the steps
  float final_val_loss = 0;
  float best_val_loss = 0;
  float median_tokens_per_s = 0;

  Curve loss;
  Curve val_loss;
  Curve grad_norm;  // maxima, which keep the spikes; the other curves hold means
  Curve lr;
  Curve tokens_per_s;
  Curve mfu;
  // Totals at their steps, by which the other curves can be drawn too.
  Curve tokens;
  Curve elapsed_s;
  Curve epoch;

  int64_t scale_samples = 0;
  std::vector<int64_t> scale_columns;  // the last step of each
  std::vector<ScaleRow> scale_rows;    // in the order of the model
  std::vector<ClippedTensor> clipped;  // the worst first
};

// Throws InputError if `folder` is not a run folder.
RunSummary summarize_run(const std::filesystem::path& folder);

}  // namespace quaver
