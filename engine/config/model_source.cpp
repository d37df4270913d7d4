#include "engine/config/model_source.h"

#include <algorithm>

#include "core/error.h"
#include "engine/config/config_file.h"
#include "engine/config/given.h"
#include "engine/config/saved_model.h"
#include "engine/config/spelling.h"
#include "engine/families/family.h"
#include "engine/hub/hub_config.h"
#include "engine/hub/peft.h"

namespace quaver::config {
namespace {

constexpr std::array<std::string_view, 7> kInheritedDefaults{
    "model.mask_file", "data.tokenizer",        "data.sequence",       "fp8.recipe",
    "fp8.head",        "fp8.first_wide_layers", "fp8.last_wide_layers"};

// These say what a run does with a model.
constexpr std::array<std::string_view, 5> kPurposes{"model.freeze", "model.add_tokens", "model.task",
                                                    "model.labels", "model.preference_beta"};

bool describes_model(const Key& key) {
  return key.is_fixed && key.name.starts_with("model.") && std::ranges::count(kPurposes, key.name) == 0;
}

bool is_passed_on(const Key& key, const ModelSpec& model) {
  if (key.name == "model.task" || key.name == "model.labels") return model.has_labels();
  if (key.name == "precision.dtype") return family_of(model).wants_fp16;
  if (key.name == "lora.embeddings") return model.lora.embeddings;
  return describes_model(key) || (model.lora.rank > 0 && key.name.starts_with("lora.")) ||
         std::ranges::count(kInheritedDefaults, key.name) > 0;
}

// The same weights serve other values of these, and people change them on purpose.
bool is_adjustable(const std::string& name) {
  return name.starts_with("model.rope_") || name == "model.max_positions" || name == "model.mask" ||
         name == "model.fuse_qkv_params" || name == "model.mean_pooling";
}

Config config_of_hub_model(const std::filesystem::path& folder) {
  const JsonValue stated = read_hub_config(folder);
  Config config{.model = model_of_hub_config(stated)};
  if (family_of(config.model).wants_fp16 &&
      stated["dtype"].string_or(stated["torch_dtype"].string_or("")) != "bfloat16")
    config.precision.dtype = DType::f16;
  config.data.sequence = std::min(config.data.sequence, config.model.max_positions);
  // An FP8 head costs pretrained models up to 0.5% more loss; docs/hugging-face.md has the figures.
  config.fp8.head = false;
  return config;
}

}  // namespace

void resolve_hub_tokenizer(std::vector<Layer>& layers) {
  for (Layer& layer : layers) {
    for (Setting& setting : layer) {
      if (setting.key != "data.tokenizer" || setting.shape != Setting::Shape::scalar) continue;
      if (const auto cached = find_in_hub_cache(setting.items[0], setting.folder)) setting.items[0] = *cached;
    }
  }
}

std::optional<ModelFolder> find_source(const std::vector<Layer>& layers, const Schema& schema) {
  const Given given(layers, schema, {});
  const Setting* from = given.find("model.from");
  const auto is_left_open = [&](const Key& key) {
    return describes_model(key) && key.condition.empty() && given.find(key.name) == nullptr;
  };
  if (from == nullptr || std::ranges::none_of(schema, is_left_open)) return std::nullopt;
  const std::string& name = from->scalar("a folder or a hub name");
  const std::filesystem::path path = from->resolve(name);
  try {
    return std::filesystem::exists(path) ? open_model(path) : open_model(name, from->folder);
  } catch (const InputError& error) {
    from->fail(error.what());
  }
}

Layer inherited_settings(const ModelFolder& source) {
  const std::filesystem::path file =
      source.checkpoint ? source.checkpoint->file(kConfigFile) : source.path / kHubConfigFile;
  Config config =
      source.checkpoint ? load_config(file, {"model.from=null"}) : config_of_hub_model(source.path);
  // A checkpoint has its own copy of any tokenizer but the byte one.
  if (!source.checkpoint || has_tokenizer(source.path)) config.data.tokenizer = source.path;
  if (source.adapter) {
    config.model = read_peft_adapter(*source.adapter, config.model).model;
    if (has_tokenizer(*source.adapter)) config.data.tokenizer = *source.adapter;
  }
  std::string yaml;
  for (const Key& key : schema_of(config)) {
    if (is_passed_on(key, config.model) && key.is_written())
      yaml += fmt::format("{}: {}\n", key.name, key.field.write());
  }
  Layer layer = parse_layer(yaml, file);
  for (Setting& setting : layer) {
    setting.place =
        source.adapter && setting.key.starts_with("lora.") ? *source.adapter / kAdapterConfigFile : file;
    setting.is_inherited = true;
  }
  return layer;
}

void drop_labels_of_other_task(std::vector<Layer>& layers) {
  std::vector<std::string> tasks;
  for (const Layer& layer : layers) {
    for (const Setting& setting : layer) {
      if (setting.key == "model.task") tasks.push_back(lower_case(join(setting.items, "")));
    }
  }
  if (tasks.empty() || tasks.front() == tasks.back()) return;
  std::erase_if(layers.front(), [](const Setting& setting) { return setting.key == "model.labels"; });
}

void check_inherited(const Key& key, const Setting* given, const Layer& inherited) {
  const bool shapes_adapters = key.is_fixed && key.name.starts_with("lora.");
  if (inherited.empty() || !(key.name.starts_with("model.") || shapes_adapters) || is_adjustable(key.name))
    return;
  if (given != nullptr && !key.field.write) given->fail("model.from settles this; remove the key");
  if (key.name == "model.vocab" && given != nullptr && given->is_inherited) return;  // it may have grown
  const auto original = std::ranges::find(inherited, key.name, &Setting::key);
  if (original == inherited.end() || !(describes_model(key) || shapes_adapters)) return;
  if (parse_override(key.name + '=' + key.field.write()).at(0).items == original->items) return;
  const std::string cause = fmt::format(
      "{} does not fit model.from: {} has {}{}", key.field.write(), original->place,
      join(original->items, ", "), shapes_adapters ? "; to start afresh, export it with --merge-lora" : "");
  if (given != nullptr) given->fail(cause);
  throw InputError("{}: {}", key.name, cause);
}

}  // namespace quaver::config
