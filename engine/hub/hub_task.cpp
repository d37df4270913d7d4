#include "engine/hub/hub_task.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "engine/io/json.h"

namespace quaver {
namespace {

constexpr const char* kClassifier = "ForSequenceClassification";
constexpr const char* kTagger = "ForTokenClassification";
// The classes with a family's own head, or with none.
constexpr auto kOwnEndings =
    std::to_array<const char*>({"Model", "ForCausalLM", "ForMaskedLM", "ForConditionalGeneration",
                                "ForPreTraining", "LMHeadModel", "WithLMHeadModel"});

// Published files spell a class in other letter cases, or as that of a family with the same layers.
bool is_class(const std::string& name, const char* ending) {
  return std::ranges::any_of(all_families(), [&](const Family& family) {
    return strcasecmp(name.c_str(), (class_stem(family) + ending).c_str()) == 0;
  });
}

Tuning tuning_of(const JsonValue& architecture, Task task) {
  const auto is_it = [&](const char* ending) { return is_class(architecture.string(), ending); };
  if (is_it(kClassifier) && task != Task::hidden_spans) return Tuning::classify;
  if (is_it(kTagger) && task == Task::masked_tokens) return Tuning::tag;
  if (std::ranges::none_of(kOwnEndings, is_it)) families::refuse(architecture);
  return Tuning::none;
}

}  // namespace

std::vector<std::string> read_labels(const JsonValue& config, int64_t count) {
  const JsonValue names = config["id2label"];
  if (names) count = 0;
  names.for_each_member([&](const std::string&, const JsonValue&) { ++count; });
  const JsonValue place = names ? names : config["num_labels"];
  if (count == 1) place.fail("one label means regression, which is not supported");
  if (count < 2 || count > kMostLabels) place.fail(fmt::format("expected 2 to {} labels", kMostLabels));
  std::vector<std::string> labels;
  for (int64_t id = 0; id < count; ++id)
    labels.push_back(names ? names[std::to_string(id)].string() : fmt::format("LABEL_{}", id));
  return labels;
}

Json label_maps(const std::vector<std::string>& labels) {
  Json maps;
  for (std::size_t id = 0; id < labels.size(); ++id) {
    maps["id2label"][std::to_string(id)] = labels[id];
    maps["label2id"][labels[id]] = id;
  }
  return maps;
}

void read_hub_task(const JsonValue& config, ModelSpec& model) {
  for (const JsonValue& architecture : config["architectures"].elements())
    model.tuning = tuning_of(architecture, model.task);
  if (!model.has_labels()) return;
  families::refused_key("problem_type", "single_label_classification").read(config, model);
  model.labels = read_labels(config, families::size_or(config["num_labels"], 2));
}

void write_hub_task(const Family& family, const ModelSpec& model, Json& config) {
  const char* ending = model.tuning == Tuning::tag ? kTagger : kClassifier;
  config["architectures"] = {model.has_labels() ? class_stem(family) + ending : family.architecture};
  if (model.has_labels()) config.update(label_maps(model.labels));
}

}  // namespace quaver
