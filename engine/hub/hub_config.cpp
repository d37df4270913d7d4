#include "engine/hub/hub_config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engine/families/family.h"
#include "engine/hub/hub_task.h"
#include "engine/hub/model_folder.h"
#include "engine/io/file.h"
#include "engine/io/json.h"

namespace quaver {
namespace {

const Family& family_of_hub_type(const JsonValue& type) {
  std::vector<std::string> known;
  for (const Family& family : all_families()) {
    if (known.emplace_back(family.hub_type) == type.string()) return family;
    if (!family.multimodal_type.empty() && family.multimodal_type == type.string()) return family;
  }
  type.fail(
      fmt::format("\"{:.100}\" is not supported; these are: {}", type.string(), fmt::join(known, ", ")));
}

}  // namespace

JsonValue read_hub_config(const std::string& folder) {
  constexpr int64_t kMostBytes = 16 << 20;
  const std::filesystem::path path = std::filesystem::path(folder) / kHubConfigFile;
  return JsonValue::parse(read_whole_file(path, kMostBytes), path.string());
}

bool is_multimodal(const JsonValue& config) {
  return family_of_hub_type(config["model_type"]).hub_type != config["model_type"].string();
}

ModelSpec model_of_hub_config(const JsonValue& config) {
  if (config["quantization_config"])
    config["quantization_config"].fail("quantized weights are not supported");
  if (config["add_cross_attention"].boolean_or(false)) families::refuse(config["add_cross_attention"]);
  config["pruned_heads"].for_each_member(
      [](const std::string&, const JsonValue& heads) { families::refuse(heads); });
  const Family& family = family_of_hub_type(config["model_type"]);
  ModelSpec model = family_defaults(family.name);
  const JsonValue own = is_multimodal(config) ? config["text_config"] : config;
  model.tied = config["tie_word_embeddings"].boolean_or(own["tie_word_embeddings"].boolean_or(model.tied));
  for (const HubKey& key : family.hub_keys) {
    if (key.read) key.read(own, model);
  }
  const bool is_causal = model.task != Task::masked_tokens;
  if (own["is_causal"].boolean_or(is_causal) != is_causal) families::refuse(own["is_causal"]);
  read_hub_task(config, model);
  if (model.layer.score_width == 0) model.layer.score_width = model.layer.head_dim;
  return model;
}

std::string hub_config_text(const ModelSpec& model, const SpecialTokens& special, DType dtype) {
  const auto id_or_null = [&](std::optional<int32_t> id) {
    return id && *id < model.vocab ? Json(*id) : Json();
  };
  const Family& own = family_of(model);
  const Family& family = own.exported_as.empty() ? own : family_named(own.exported_as);
  Json config = {
      {"model_type", family.hub_type},
      {"tie_word_embeddings", model.tied},
      {"torch_dtype", dtype == DType::f32 ? "float32" : (dtype == DType::bf16 ? "bfloat16" : "float16")},
      {"bos_token_id", id_or_null(special.bos)},
      {"eos_token_id", id_or_null(special.eos)},
      {"pad_token_id", id_or_null(special.pad)}};
  if (model.task == Task::masked_tokens)
    config.update({{"cls_token_id", id_or_null(special.cls)}, {"sep_token_id", id_or_null(special.sep)}});
  // A decoder finds the end of each text in a batch by this id.
  if (model.has_labels()) config["pad_token_id"] = id_or_null(padding_of(special));
  write_hub_task(family, model, config);
  for (const HubKey& key : family.hub_keys) {
    if (key.write) key.write(model, config);
  }
  return config.dump(2) + '\n';
}

}  // namespace quaver
