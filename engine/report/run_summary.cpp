#include "engine/report/run_summary.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <span>
#include <sstream>

#include "core/error.h"
#include "engine/io/file.h"
#include "engine/report/records.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

constexpr float kAbsent = std::numeric_limits<float>::quiet_NaN();

using Points = std::span<const CurvePoint>;

bool lower(const CurvePoint& a, const CurvePoint& b) { return a.value < b.value; }

float mean_of(Points points) {
  double sum = 0;
  for (const CurvePoint& point : points) sum += point.value;
  return points.empty() ? kAbsent : static_cast<float>(sum / static_cast<double>(points.size()));
}

float max_of(Points points) { return std::max_element(points.begin(), points.end(), lower)->value; }

float last_of(Points points) { return points.back().value; }

float median_of(Curve points) {
  if (points.empty()) return kAbsent;
  const auto middle = points.begin() + std::ssize(points) / 2;
  std::nth_element(points.begin(), middle, points.end(), lower);
  return middle->value;
}

void thin(Curve& curve, int64_t last_step, float (*reduce)(Points)) {
  const auto span = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(last_step, kMaxCurvePoints)));
  Curve thinned;
  for (auto first = curve.begin(); first != curve.end();) {
    const auto is_later = [&](const CurvePoint& point) {
      return ceil_div(point.step, span) > ceil_div(first->step, span);
    };
    const Points points(first, std::find_if(first, curve.end(), is_later));
    thinned.push_back({points.back().step, reduce(points)});
    first += std::ssize(points);
  }
  curve = std::move(thinned);
}

// A run writes "section:" and then "  key: value", a line each.
std::map<std::string, std::string> read_settings(const fs::path& path) {
  constexpr int64_t kMostBytes = 64 << 20;
  std::map<std::string, std::string> settings;
  std::istringstream lines(read_whole_file(path, kMostBytes));
  for (std::string line, section; std::getline(lines, line);) {
    const size_t colon = line.find(": ", 2);
    if (line.starts_with("  ") && colon != std::string::npos) {
      settings[section + line.substr(2, colon - 2)] = line.substr(colon + 2);
    } else if (line.ends_with(':')) {
      section = line.substr(0, line.size() - 1) + '.';
    }
  }
  return settings;
}

void summarize_metrics(const fs::path& path, RunSummary& run) {
  read_records(path, [&](const Record& record) {
    const int64_t step = step_of(record);
    const auto add = [step](Curve& curve, float value) {
      if (std::isfinite(value)) curve.push_back({step, value});
    };
    run.last_step = std::max(run.last_step, step);
    if (const auto* evaluation = std::get_if<Evaluation>(&record)) add(run.val_loss, evaluation->val_loss);
    if (const auto* metrics = std::get_if<StepMetrics>(&record)) {
      add(run.loss, metrics->loss);
      add(run.grad_norm, metrics->grad_norm);
      add(run.lr, metrics->lr);
      add(run.tokens_per_s, metrics->tokens_per_s);
      run.skipped_steps += metrics->skipped ? 1 : 0;
      add(run.mfu, metrics->mfu.value_or(kAbsent));
      if (!metrics->totals) return;
      add(run.tokens, static_cast<float>(metrics->totals->tokens));
      add(run.elapsed_s, static_cast<float>(metrics->totals->elapsed_s));
      add(run.epoch, metrics->totals->epoch);
    }
  });
  const Curve& validation = run.val_loss;
  run.final_loss = mean_of(Points(run.loss).last(ceil_div(std::ssize(run.loss), 100)));
  run.final_val_loss = validation.empty() ? kAbsent : validation.back().value;
  run.best_val_loss =
      validation.empty() ? kAbsent : std::min_element(validation.begin(), validation.end(), lower)->value;
  run.median_tokens_per_s = median_of(run.tokens_per_s);
  for (Curve* curve : {&run.loss, &run.val_loss, &run.lr, &run.tokens_per_s, &run.mfu})
    thin(*curve, run.last_step, mean_of);
  for (Curve* curve : {&run.tokens, &run.elapsed_s, &run.epoch}) thin(*curve, run.last_step, last_of);
  thin(run.grad_norm, run.last_step, max_of);
}

// "layers.3.mlp.up.input" is in "layers.3", and "head.input" in "head".
std::string layer_of(const std::string& tensor) {
  for (size_t dot = tensor.find('.'); dot != std::string::npos; dot = tensor.find('.', dot + 1)) {
    const size_t end = tensor.find_first_not_of("0123456789", dot + 1);
    if (end != std::string::npos && end > dot + 1 && tensor[end] == '.') return tensor.substr(0, end);
  }
  return tensor.substr(0, tensor.rfind('.'));
}

class ScaleTally {
 public:
  explicit ScaleTally(RunSummary& run) : run_(run), steps_a_column_(run.last_step / kMaxScaleColumns + 1) {}

  void add(const ScaleSample& sample) {
    std::vector<int64_t>& columns = run_.scale_columns;
    if (columns.empty() || sample.step / steps_a_column_ > columns.back() / steps_a_column_) {
      columns.push_back(sample.step);
    }
    columns.back() = std::max(columns.back(), sample.step);
    ++run_.scale_samples;
    for (const ScaleHealth& tensor : sample.tensors) {
      // Null stands for an overflow or a NaN, which is the worst case.
      const float used =
          std::isfinite(tensor.range_used) ? tensor.range_used : std::numeric_limits<float>::infinity();
      std::vector<float>& cells = row_of(tensor.name).range_used;
      cells.resize(columns.size(), -1);
      cells.back() = std::max(cells.back(), used);
      if (used <= kClipsAbove) continue;
      ClippedTensor& clipped = clipped_.try_emplace(tensor.name, ClippedTensor{tensor.name}).first->second;
      ++clipped.times;
      if (used > clipped.worst.value) clipped.worst = {sample.step, used};
    }
  }

  void finish() {
    for (ScaleRow& row : run_.scale_rows) row.range_used.resize(run_.scale_columns.size(), -1);
    for (const auto& [name, tensor] : clipped_) run_.clipped.push_back(tensor);
    std::stable_sort(run_.clipped.begin(), run_.clipped.end(),
                     [](const ClippedTensor& a, const ClippedTensor& b) { return lower(b.worst, a.worst); });
  }

 private:
  ScaleRow& row_of(const std::string& tensor) {
    const std::pair key(layer_of(tensor), tensor.substr(tensor.rfind('.') + 1));
    const auto [row, is_new] = rows_.try_emplace(key, run_.scale_rows.size());
    if (is_new) run_.scale_rows.push_back({key.first, key.second});
    return run_.scale_rows[row->second];
  }

  RunSummary& run_;
  int64_t steps_a_column_;
  std::map<std::pair<std::string, std::string>, size_t> rows_;
  std::map<std::string, ClippedTensor> clipped_;
};

}  // namespace

RunSummary summarize_run(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder / kMetricsName, ignored)) {
    throw InputError("{} is not a run folder: it has no {}", folder.string(), kMetricsName);
  }
  RunSummary run;
  if (const fs::path config = folder / "config.yaml"; fs::is_regular_file(config, ignored))
    run.settings = read_settings(config);
  summarize_metrics(folder / kMetricsName, run);
  if (!fs::exists(folder / kScalesName, ignored)) return run;
  ScaleTally tally(run);
  read_records(folder / kScalesName, [&](const Record& record) {
    const auto* sample = std::get_if<ScaleSample>(&record);
    if (sample != nullptr && sample->step <= run.last_step) tally.add(*sample);
  });
  tally.finish();
  return run;
}

}  // namespace quaver
