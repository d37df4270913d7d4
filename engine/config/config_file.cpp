#include "engine/config/config_file.h"

#include <algorithm>

#include "core/error.h"
#include "engine/config/checks.h"
#include "engine/config/mask_file.h"
#include "engine/config/model_source.h"
#include "engine/config/schedule.h"
#include "engine/config/spelling.h"
#include "engine/families/family.h"
#include "engine/hub/grown_tokenizer.h"
#include "engine/tokenizers/own_template.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;
using config::Key;
using config::Schema;

void resolve_key(const Key& key, const config::Given& given) {
  const config::Setting* setting = given.find(key.name);
  if (!key.applies()) {
    if (setting != nullptr && !setting->is_inherited) {
      setting->fail(fmt::format("this key applies only with {}", key.condition));
    }
  } else if (setting != nullptr) {
    key.field.read(*setting);
    if (key.after_read) key.after_read();
  } else if (key.set_default) {
    key.set_default();
  }
}

std::vector<config::Layer> with_overrides(std::vector<config::Layer> layers,
                                          const std::vector<std::string>& overrides) {
  for (const std::string& assignment : overrides) layers.push_back(config::parse_override(assignment));
  return layers;
}

// `source` stands in for the model that model.from names.
Config resolve(std::vector<config::Layer> layers, const fs::path& file,
               std::optional<ModelFolder> source = {}) {
  Config result;
  result.run.dir = fs::current_path() / "runs" / file.stem();
  result.model = family_defaults(result.model.family);
  const Schema schema = config::schema_of(result);
  config::resolve_hub_tokenizer(layers);
  if (!source) source = config::find_source(layers, schema);
  layers.insert(layers.begin(), source ? config::inherited_settings(*source) : config::Layer{});
  config::drop_labels_of_other_task(layers);
  const config::Given given(layers, schema, file);
  for (const Key& key : schema) {
    resolve_key(key, given);
    if (const config::Setting* setting = given.find(key.name); setting != nullptr && !setting->is_inherited)
      result.given.insert(key.name);
    config::check_inherited(key, given.find(key.name), layers.front());
  }
  if (source) result.model_from = source->adapter.value_or(source->path);
  set_steps(result, result.train.steps);
  config::check_combinations(result, given);
  if (result.mask_file)
    result.model.hidden_keys = config::read_mask_file(*result.mask_file, result.data.sequence);
  return result;
}

// The text of `describe(key, its name within the section)` for every key, gathered under `heading(section)`.
std::string by_section(const Schema& schema, const std::function<std::string(const std::string&)>& heading,
                       const std::function<std::string(const Key&, const std::string&)>& describe) {
  std::vector<std::string> order;
  std::map<std::string, std::string> sections;
  for (const Key& key : schema) {
    const std::size_t dot = key.name.find('.');
    const std::string section = key.name.substr(0, dot);
    if (sections.emplace(section, heading(section)).second) order.push_back(section);
    sections[section] += describe(key, key.name.substr(dot + 1));
  }
  for (std::string& section : order) section = sections[section];
  return config::join(order, "\n");
}

}  // namespace

Config load_config(const fs::path& file, const std::vector<std::string>& overrides) {
  return resolve(with_overrides(config::read_layers(file), overrides), file);
}

Config parse_config(const std::string& yaml, const fs::path& file,
                    const std::vector<std::string>& overrides) {
  return resolve(with_overrides({config::parse_layer(yaml, file)}, overrides), file);
}

Config load_config_for(const ModelFolder& model, const fs::path& file,
                       const std::vector<std::string>& overrides) {
  std::vector<config::Layer> layers = config::read_layers(file);
  for (config::Layer& layer : layers) {
    std::erase_if(layer, [](const config::Setting& setting) {
      // A model that has learned preferences is a decoder like any other.
      if (setting.key == "model.task" || setting.key == "model.preference_beta") return false;
      return setting.key.starts_with("model.") || setting.key.starts_with("lora.") ||
             setting.key == "data.tokenizer";
    });
  }
  Config config = resolve(with_overrides(std::move(layers), overrides), file, model);
  if (model.checkpoint) config.model.lora = config_of(model).model.lora;
  return config;
}

Config config_of(const ModelFolder& model, const std::vector<std::string>& overrides) {
  if (!model.checkpoint) return resolve(with_overrides({}, overrides), model.path / kHubConfigFile, model);
  Config config = load_config(model.checkpoint->file(kConfigFile), overrides);
  if (config.data.tokenizer != "bytes") config.data.tokenizer = model.path;
  const auto names_format = [](const std::string& text) { return text.starts_with("data.chat_format"); };
  if (config.data.chat_template && std::ranges::none_of(overrides, names_format))
    config.data.chat_template = model.checkpoint->file(kTrainedTemplateFile);
  return config;
}

std::string to_yaml(const Config& config) {
  Config copy = config;
  return by_section(
      config::schema_of(copy), [](const std::string& section) { return section + ":\n"; },
      [](const Key& key, const std::string& name) {
        return key.is_written() ? fmt::format("  {}: {}\n", name, key.field.write()) : "";
      });
}

std::vector<ChangedKey> changed_keys(const Config& saved, const Config& now) {
  Config saved_copy = saved;
  Config now_copy = now;
  const Schema saved_keys = config::schema_of(saved_copy);
  const Schema now_keys = config::schema_of(now_copy);
  std::vector<ChangedKey> changes;
  for (std::size_t i = 0; i < saved_keys.size(); ++i) {
    const Key& key = saved_keys[i];
    // A key that applies on one side only follows from another difference, which is reported.
    if (!key.is_written() || !now_keys[i].is_written()) continue;
    const std::string before = key.field.write();
    const std::string after = now_keys[i].field.write();
    if (before != after)
      changes.push_back({key.name, fmt::format("{}: was {}, now {}", key.name, before, after), key.is_fixed});
  }
  return changes;
}

std::vector<std::string> resume_conflicts(const Config& saved, const Config& now) {
  std::vector<std::string> conflicts;
  for (const ChangedKey& change : changed_keys(saved, now)) {
    if (change.is_fixed && change.name != "data.tokenizer") conflicts.push_back(change.text);
  }
  if (saved.mask_file && now.mask_file && saved.model.hidden_keys != now.model.hidden_keys) {
    conflicts.push_back(
        fmt::format("model.mask_file: was {}, now {}", saved.mask_file->string(), now.mask_file->string()));
  }
  return conflicts;
}

std::unique_ptr<Tokenizer> load_tokenizer(const Config& config) {
  ByteSpecials specials = ByteSpecials::none;
  if (config.model.task == Task::masked_tokens) specials = ByteSpecials::masking;
  if (config.model.task == Task::hidden_spans) specials = ByteSpecials::spans;
  return with_added_tokens(load_tokenizer(config.data.tokenizer, specials), config.added_tokens);
}

std::string config_reference() {
  Config defaults;
  return by_section(
      config::schema_of(defaults),
      [](const std::string& section) {
        return fmt::format("### {}\n\n| key | value | default | meaning |\n|---|---|---|---|\n", section);
      },
      [](const Key& key, const std::string& name) {
        std::string help = key.help;
        if (!key.condition.empty()) help += fmt::format(" Only with {}.", key.condition);
        if (!key.other_name.empty()) help += fmt::format(" Also spelled `{}`.", key.other_name);
        return fmt::format("| `{}`{} | {} | {} | {} |\n", name, key.is_fixed ? " †" : "", key.field.expected,
                           key.default_text.empty() ? '`' + key.field.write() + '`' : key.default_text, help);
      });
}

}  // namespace quaver
