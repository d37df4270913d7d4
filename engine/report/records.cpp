#include "engine/report/records.h"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>

#include "core/log.h"
#include "engine/io/file.h"
#include "engine/io/json.h"

namespace quaver {
namespace {

std::string format_line(const StepMetrics& metrics) {
  std::string line =
      fmt::format(R"({{"step":{},"loss":{},"grad_norm":{},"lr":{},"tokens_per_s":{},"skipped":{})",
                  metrics.step, json_number(metrics.loss), json_number(metrics.grad_norm),
                  json_number(metrics.lr), json_number(metrics.tokens_per_s), metrics.skipped);
  if (const auto& totals = metrics.totals) {
    line += fmt::format(R"(,"tokens":{},"elapsed_s":{:.6f},"epoch":{})", totals->tokens, totals->elapsed_s,
                        json_number(totals->epoch));
  }
  if (metrics.mfu) line += fmt::format(R"(,"mfu":{})", json_number(*metrics.mfu));
  return line + '}';
}

std::string format_line(const Evaluation& evaluation) {
  std::string line =
      fmt::format(R"({{"step":{},"val_loss":{})", evaluation.step, json_number(evaluation.val_loss));
  if (evaluation.accuracy) line += R"(,"accuracy":)" + json_number(*evaluation.accuracy);
  if (evaluation.f1) line += R"(,"f1":)" + json_number(*evaluation.f1);
  return line + '}';
}

std::string format_line(const ScaleSample& sample) {
  std::string tensors;
  for (const ScaleHealth& tensor : sample.tensors) {
    tensors +=
        fmt::format(R"({}{{"name":{},"scale":{},"range_used":{}}})", tensors.empty() ? "" : ",",
                    json_quote(tensor.name), json_number(tensor.scale), json_number(tensor.range_used));
  }
  return fmt::format(R"({{"step":{},"tensors":[{}]}})", sample.step, tensors);
}

float float_member(const Json& object, const char* key, const std::string& place) {
  const auto member = object.find(key);
  if (member == object.end() || !(member->is_number() || member->is_null())) {
    throw InputError("{}: \"{}\" must be a number or null", place, key);
  }
  return member->is_null() ? std::numeric_limits<float>::quiet_NaN() : member->get<float>();
}

std::optional<StepMetrics::Totals> totals_in(const Json& object, const std::string& place) {
  const auto seconds = object.find("elapsed_s");
  if (seconds == object.end()) return std::nullopt;
  if (!seconds->is_number()) throw InputError("{}: \"elapsed_s\" must be a number", place);
  return StepMetrics::Totals{
      json_member(object, "tokens", Json::value_t::number_unsigned, place).get<int64_t>(),
      seconds->get<double>(), float_member(object, "epoch", place)};
}

std::optional<Record> record_in(std::string_view line) {
  try {
    return parse_record(line, {});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// The last record of `text` that is `wanted`. `text` loses the lines after it.
std::optional<Record> last_record(std::string_view& text, const std::function<bool(const Record&)>& wanted) {
  while (!text.empty()) {
    const size_t start = text.substr(0, text.size() - 1).rfind('\n') + 1;  // 0 if there is none
    if (std::optional<Record> record = record_in(text.substr(start)); record && wanted(*record))
      return record;
    text = text.substr(0, start);
  }
  return std::nullopt;
}

}  // namespace

int64_t step_of(const Record& record) {
  return std::visit([](const auto& kind) { return kind.step; }, record);
}

std::string json_number(float value) {
  if (!std::isfinite(value)) return "null";
  // Readers parse to FP64 first, and that second rounding can move the shortest spelling.
  const std::string shortest = fmt::format("{}", value);
  return static_cast<float>(std::strtod(shortest.c_str(), nullptr)) == value ? shortest
                                                                             : fmt::format("{:.9g}", value);
}

std::string format_record(const Record& record) {
  return std::visit([](const auto& kind) { return format_line(kind); }, record) + '\n';
}

Record parse_record(std::string_view line, const std::string& place) {
  if (std::ssize(line) > kMaxRecordBytes) {
    throw InputError("{}: a line of {} bytes is over the limit of {}", place, line.size(), kMaxRecordBytes);
  }
  constexpr int64_t kMaxStep = int64_t{1} << 53;  // what the report's script can hold
  const Json object = parse_json_object(line, place);
  const auto step = json_member(object, "step", Json::value_t::number_unsigned, place).get<int64_t>();
  if (step < 0 || step > kMaxStep) throw InputError("{}: the step is above {}", place, kMaxStep);
  const auto score = [&](const char* key) {
    return object.contains(key) ? std::optional(float_member(object, key, place)) : std::nullopt;
  };
  if (object.contains("val_loss"))
    return Evaluation{step, *score("val_loss"), score("accuracy"), score("f1")};
  if (object.contains("tensors")) {
    ScaleSample sample{step};
    for (const Json& tensor : json_member(object, "tensors", Json::value_t::array, place)) {
      sample.tensors.push_back({json_member(tensor, "name", Json::value_t::string, place).get<std::string>(),
                                float_member(tensor, "scale", place),
                                float_member(tensor, "range_used", place)});
    }
    return sample;
  }
  return StepMetrics{
      .step = step,
      .loss = float_member(object, "loss", place),
      .grad_norm = float_member(object, "grad_norm", place),
      .lr = float_member(object, "lr", place),
      .tokens_per_s = float_member(object, "tokens_per_s", place),
      .skipped = json_member(object, "skipped", Json::value_t::boolean, place).get<bool>(),
      .totals = totals_in(object, place),
      .mfu = object.contains("mfu") ? std::optional(float_member(object, "mfu", place)) : std::nullopt};
}

void read_records(const std::filesystem::path& path, const std::function<void(const Record&)>& visit) {
  // Not mapped, because a run that resumes meanwhile shortens the file.
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  int64_t damaged = 0;
  std::string first_fault;
  std::string line;
  for (int64_t number = 1; std::getline(file, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      visit(parse_record(line, fmt::format("{}:{}", path.string(), number)));
    } catch (const InputError& error) {
      if (!file.eof() && damaged++ == 0) first_fault = error.what();
    }
  }
  if (file.bad())
    throw InputError("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  if (damaged > 0) log::warn("{} (damaged lines skipped: {})", first_fault, damaged);
}

std::optional<StepMetrics> last_step_metrics(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string_view text = file.text();
  const std::optional<Record> last =
      last_record(text, [](const Record& record) { return std::holds_alternative<StepMetrics>(record); });
  return last ? std::optional(std::get<StepMetrics>(*last)) : std::nullopt;
}

bool drop_records_after(const std::filesystem::path& path, int64_t step) {
  if (!std::filesystem::exists(path)) return false;
  const MappedFile file(path);
  std::string_view kept = step == 0 ? std::string_view() : file.text();
  const std::optional<Record> last =
      last_record(kept, [&](const Record& record) { return step_of(record) <= step; });
  const bool lacks_newline = !kept.empty() && kept.back() != '\n';
  std::filesystem::resize_file(path, kept.size());
  if (lacks_newline) OutputFile(path, OutputFile::Mode::append).write("\n");
  return last && step_of(*last) == step && std::holds_alternative<Evaluation>(*last);
}

}  // namespace quaver
