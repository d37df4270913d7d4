#include "engine/report/report.h"

#include <algorithm>
#include <functional>
#include <set>

#include "core/error.h"
#include "engine/io/json.h"
#include "engine/report/records.h"
#include "engine/report/run_summary.h"
#include "report_parts.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

template <typename Items, typename Format>
std::string json_array(const Items& items, const Format& format) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + format(item);
  return "[" + text + "]";
}

std::string point_json(const CurvePoint& point) {
  return fmt::format("[{},{}]", point.step, json_number(point.value));
}

std::string row_json(const ScaleRow& row) {
  return fmt::format(R"({{"layer":{},"kind":{},"rangeUsed":{}}})", json_quote(row.layer),
                     json_quote(row.kind), json_array(row.range_used, json_number));
}

std::string clipped_json(const ClippedTensor& tensor) {
  return fmt::format(R"({{"name":{},"times":{},"worst":{}}})", json_quote(tensor.name), tensor.times,
                     point_json(tensor.worst));
}

std::string setting_of(const RunSummary& run, const std::string& key) {
  const auto found = run.settings.find(key);
  return found == run.settings.end() ? "" : found->second;
}

std::string precision_of(const RunSummary& run) {
  return setting_of(run, "fp8.enabled") == "true" ? "fp8, " + setting_of(run, "fp8.recipe")
                                                  : setting_of(run, "precision.dtype");
}

// A row for each setting in which the runs differ: its key, then each run's value.
std::string differences_json(const std::vector<RunSummary>& runs) {
  std::set<std::string> keys;
  for (const RunSummary& run : runs) {
    for (const auto& [key, value] : run.settings) {
      const auto differs = [&setting = key, &own = value](const RunSummary& other) {
        return !other.settings.empty() && setting_of(other, setting) != own;
      };
      if (key != "run.dir" && std::ranges::any_of(runs, differs)) keys.insert(key);
    }
  }
  return json_array(keys, [&](const std::string& key) {
    std::vector<std::string> row{key};
    for (const RunSummary& run : runs) row.push_back(setting_of(run, key));
    return json_array(row, json_quote);
  });
}

std::string run_json(const std::string& name, const RunSummary& run) {
  const std::pair<const char*, std::string> members[] = {
      {"precision", json_quote(precision_of(run))},
      {"lastStep", std::to_string(run.last_step)},
      {"skippedSteps", std::to_string(run.skipped_steps)},
      {"finalLoss", json_number(run.final_loss)},
      {"finalValLoss", json_number(run.final_val_loss)},
      {"bestValLoss", json_number(run.best_val_loss)},
      {"medianSpeed", json_number(run.median_tokens_per_s)},
      {"loss", json_array(run.loss, point_json)},
      {"valLoss", json_array(run.val_loss, point_json)},
      {"gradNorm", json_array(run.grad_norm, point_json)},
      {"lr", json_array(run.lr, point_json)},
      {"speed", json_array(run.tokens_per_s, point_json)},
      {"mfu", json_array(run.mfu, point_json)},
      {"tokens", json_array(run.tokens, point_json)},
      {"seconds", json_array(run.elapsed_s, point_json)},
      {"epochs", json_array(run.epoch, point_json)},
      {"scaleSamples", std::to_string(run.scale_samples)},
      {"scaleColumns", json_array(run.scale_columns, [](int64_t step) { return std::to_string(step); })},
      {"scaleRows", json_array(run.scale_rows, row_json)},
      {"clipped", json_array(run.clipped, clipped_json)}};
  std::string text = "{\"name\":" + json_quote(name);
  for (const auto& [key, value] : members) text += fmt::format(",\"{}\":{}", key, value);
  return text + "}";
}

std::string folder_name(const fs::path& folder) {
  const fs::path full = fs::absolute(folder).lexically_normal();
  return (full.has_filename() ? full : full.parent_path()).filename();
}

// The folder's own name, unless another of the runs has it too.
std::string display_name(const fs::path& run, const std::vector<fs::path>& runs) {
  const std::string name = folder_name(run);
  const auto same_name = [&](const fs::path& other) { return folder_name(other) == name; };
  return std::count_if(runs.begin(), runs.end(), same_name) > 1 ? run.string() : name;
}

// Only '<' can end a script element, and JSON has another spelling for it.
std::string inert_in_script(std::string_view json) {
  std::string text;
  for (const char letter : json) text += letter == '<' ? std::string("\\u003c") : std::string(1, letter);
  return text;
}

}  // namespace

std::string render_report(const std::vector<fs::path>& runs) {
  std::vector<RunSummary> summaries;
  std::vector<std::string> described;
  for (const fs::path& run : runs)
    described.push_back(run_json(display_name(run, runs), summaries.emplace_back(summarize_run(run))));
  const std::string data =
      fmt::format(R"({{"clipsAbove":{},"differences":{},"runs":{}}})", json_number(kClipsAbove),
                  differences_json(summaries), json_array(described, std::identity()));
  return fmt::format(kReportHtml, kReportStyle, inert_in_script(data), kReportScript);
}

}  // namespace quaver
