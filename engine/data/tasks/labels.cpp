#include "engine/data/tasks/labels.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/spelling.h"
#include "engine/data/data_files.h"
#include "engine/data/record_file.h"
#include "engine/data/tasks/record_shard.h"
#include "layers/models/batch.h"
#include "params/spec.h"

namespace quaver {
namespace data {
namespace {

using LabelNames = std::vector<std::string>;

std::optional<int64_t> whole_number_in(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() && std::to_string(value) == text ? std::optional(value)
                                                                                    : std::nullopt;
}

// A table whose column has gaps writes 1 as 1.0.
std::string spelling_of(const JsonTree& label) {
  if (label.is_array()) throw InputError("a label is a list; several labels for one text are not supported");
  if (label.is_object() || label.is_null()) throw InputError("a label is {}", label.type_name());
  const std::string& text = label.text;
  if (text.ends_with(".0") && whole_number_in(text.substr(0, text.size() - 2)))
    return text.substr(0, text.size() - 2);
  if (label.kind == JsonTree::Kind::number && !whole_number_in(text))
    throw InputError("the label {} is no whole number; regression is not supported", text);
  if (text.empty()) throw InputError("a label is empty");
  return text;
}

// As `datasets` and PyTorch mark it.
bool means_unlabelled(const std::string& label) { return label == "-1" || label == "-100"; }

std::string listed(const LabelNames& labels) {
  constexpr std::size_t kMostShown = 12;
  LabelNames shown;
  for (std::size_t i = 0; i < std::min(labels.size(), kMostShown); ++i)
    shown.push_back(config::excerpt(labels[i]));
  return config::join(shown, ", ") + (labels.size() > kMostShown ? ", ..." : "");
}

LabelNames class_names_of(const std::filesystem::path& file, const Config& config) {
  return class_names({file}, config.data, label_field(config.model));
}

LabelNames labels_that_occur(const Paths& files, const Config& config) {
  const char* field = label_field(config.model);
  std::set<std::string> found;
  for_each_record(files, config.data, {field}, [&](RecordFields& record) {
    JsonTree value = record.take(field);
    if (config.model.tuning == Tuning::classify) {
      if (std::ssize(found) <= kMostLabels) found.insert(spelling_of(value));
      return;
    }
    unpack_json(value);
    if (!value.is_array()) throw InputError("the tags must be a list, found {}", value.type_name());
    for (const JsonTree& tag : value.children) {
      if (std::ssize(found) <= kMostLabels) found.insert(spelling_of(tag));
    }
  });
  std::erase_if(found, means_unlabelled);
  int64_t count = 0;
  for (const std::string& label : found) {
    const int64_t id = whole_number_in(label).value_or(-1);
    if (id < 0 || id >= kMostLabels || found.size() == 1) return {found.begin(), found.end()};
    count = std::max(count, id + 1);
  }
  LabelNames ids;
  for (int64_t id = 0; id < count; ++id) ids.push_back(std::to_string(id));
  return ids;
}

}  // namespace

const char* label_field(const ModelSpec& model) { return model.tuning == Tuning::tag ? "tags" : "label"; }

LabelReader::LabelReader(const Config& config, const std::filesystem::path& file)
    : labels_(config.model.labels) {
  std::map<std::string, int32_t> by_folded_name;
  for (int32_t id = 0; id < std::ssize(labels_); ++id) {
    ids_[labels_[id]] = id;
    by_folded_name.emplace(config::lower_case(labels_[id]), id);
  }
  // The file's ids may stand for the same names in another order.
  const LabelNames own = class_names_of(file, config);
  const auto is_known = [&](const std::string& name) {
    return by_folded_name.contains(config::lower_case(name));
  };
  if (!own.empty() && std::ranges::all_of(own, is_known)) {
    std::map<std::string, int32_t> by_own_id;
    for (std::size_t id = 0; id < own.size(); ++id) {
      by_own_id[std::to_string(id)] =
          ids_.contains(own[id]) ? ids_[own[id]] : by_folded_name[config::lower_case(own[id])];
    }
    by_own_id.merge(ids_);
    ids_ = std::move(by_own_id);
    return;
  }
  if (!own.empty())
    log::warn("{}: its classes ({}) are taken for the model's ({}) by their order", file.string(),
              listed(own), listed(labels_));
  // Where labels are named by numbers, a number is a name.
  if (std::ranges::any_of(labels_, [](const std::string& name) { return whole_number_in(name).has_value(); }))
    return;
  for (int32_t id = 0; id < std::ssize(labels_); ++id) ids_[std::to_string(id)] = id;
}

int32_t LabelReader::id_of(const JsonTree& label) const {
  const std::string spelling = spelling_of(label);
  if (const auto found = ids_.find(spelling); found != ids_.end()) return found->second;
  if (means_unlabelled(spelling)) return kNoTarget;
  throw InputError(
      "the label {} is not among the model's {}: {}. `model.labels: []` starts a new head with the data's",
      config::excerpt(spelling), labels_.size(), listed(labels_));
}

uint64_t LabelReader::fingerprint() const {
  uint64_t hash = 0;
  for (const auto& [spelling, id] : ids_) hash = key_for(hash + id, spelling);
  return hash;
}

}  // namespace data

Config with_labels(Config config) {
  std::vector<std::string>& labels = config.model.labels;
  if (!config.model.has_labels() || !labels.empty()) return config;
  DataAccount account;
  {
    const log::Redirect quiet([](log::Level, std::string_view) {});  // opening the data will say the same
    data::choose_files(config.data, account);
  }
  data::Paths files = account.training.files;
  files.insert(files.end(), account.validation.files.begin(), account.validation.files.end());
  if (files.empty()) return config;
  std::ranges::for_each(files, data::require_records);
  labels = data::class_names_of(files.front(), config);
  if (labels.empty()) labels = data::labels_that_occur(files, config);
  if (labels.size() < 2 || std::ssize(labels) > kMostLabels) {
    throw InputError(
        "{}: expected 2 to {} different labels, and found {}", files.front().string(), kMostLabels,
        labels.empty() ? "none" : (labels.size() == 1 ? "only " : "more: ") + data::listed(labels));
  }
  log::info("The data has {} labels: {}", labels.size(), data::listed(labels));
  return config;
}

}  // namespace quaver
