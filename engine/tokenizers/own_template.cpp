#include "engine/tokenizers/own_template.h"

#include <algorithm>
#include <utility>

#include "engine/io/json_value.h"
#include "engine/io/text.h"

namespace quaver {
namespace {

const std::string* bytes_of_file(const Tokenizer& tokenizer, std::string_view name) {
  const auto file = std::ranges::find(tokenizer.files(), name, &TokenizerFile::name);
  return file != tokenizer.files().end() ? &file->bytes : nullptr;
}

JsonValue json_of_file(const Tokenizer& tokenizer, const char* name) {
  const std::string* bytes = bytes_of_file(tokenizer, name);
  return JsonValue::parse(bytes != nullptr ? *bytes : "{}", name);
}

}  // namespace

std::string joined_templates(std::string usual, std::string for_tools) {
  // Jinja drops a template's last line end, and the one after a tag.
  for (std::string* text : {&usual, &for_tools}) {
    if (text->ends_with('\n')) text->pop_back();
  }
  return "{% if tools is not none %}\n" + for_tools + "{% else %}\n" + usual + "{% endif %}";
}

std::optional<std::string> own_template(const Tokenizer& tokenizer) {
  for (const char* name : {kTrainedTemplateFile, kTemplateFile}) {
    if (const std::string* bytes = bytes_of_file(tokenizer, name)) return decode_text(*bytes, name);
  }
  const JsonValue stated = json_of_file(tokenizer, "tokenizer_config.json")["chat_template"];
  if (!stated) return std::nullopt;
  if (!stated.is_array()) return stated.string().empty() ? std::nullopt : std::optional(stated.string());
  std::optional<std::string> usual, for_tools;
  for (const JsonValue& entry : stated.elements()) {
    if (entry["name"].string() == "default") usual = entry["template"].string();
    if (entry["name"].string() == "tool_use") for_tools = entry["template"].string();
  }
  if (!usual) usual = "{{ raise_exception('no template is named default') }}";
  return for_tools ? joined_templates(*usual, *for_tools) : usual;
}

JsonTree token_variables(const Tokenizer& tokenizer) {
  JsonTree variables{JsonTree::Kind::object};
  const SpecialTokens& special = tokenizer.special();
  for (const auto& [name, id] : {std::pair{"bos_token", special.bos},
                                 {"eos_token", special.eos},
                                 {"pad_token", special.pad},
                                 {"cls_token", special.cls},
                                 {"sep_token", special.sep},
                                 {"mask_token", special.mask}}) {
    if (id) variables.set(name, JsonTree::string(tokenizer.decode({&*id, 1})));
  }
  const auto add = [&](const std::string& name, const JsonValue& value) {
    const JsonValue token = value.is_object() ? value["content"] : value;
    if (name.ends_with("_token") && token.is_string()) variables.set(name, JsonTree::string(token.string()));
  };
  json_of_file(tokenizer, "special_tokens_map.json").for_each_member(add);
  const JsonValue settings = json_of_file(tokenizer, "tokenizer_config.json");
  settings.for_each_member(add);
  if (settings["extra_special_tokens"].is_object()) settings["extra_special_tokens"].for_each_member(add);
  return variables;
}

}  // namespace quaver
