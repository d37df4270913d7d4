#include "engine/tokenizers/special_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "engine/io/json.h"

namespace quaver::tokenizers {
namespace {

using OptionalId = std::optional<std::int32_t>;
using JsonMembers = std::map<std::string, std::string>;  // values as JSON text

constexpr std::string_view kMapName = "special_tokens_map.json";

struct Role {
  std::string_view key;
  OptionalId SpecialTokens::*id;
  std::array<std::string_view, 4> usual_names;
};

constexpr std::array<Role, 6> kRoles{{
    {"bos_token", &SpecialTokens::bos, {"<s>", "<|begin_of_text|>", "<bos>"}},
    {"eos_token", &SpecialTokens::eos, {"</s>", "<|end_of_text|>", "<|endoftext|>", "<eos>"}},
    {"pad_token", &SpecialTokens::pad, {"<pad>", "[PAD]"}},
    {"cls_token", &SpecialTokens::cls, {"[CLS]"}},
    {"sep_token", &SpecialTokens::sep, {"[SEP]"}},
    {"mask_token", &SpecialTokens::mask, {"[MASK]", "<mask>"}},
}};

// "</s>", {"content": "</s>", ...} or null.
OptionalId named_id(const JsonValue& json, const Vocabulary& vocabulary) {
  const std::string name = json.is_object() ? json["content"].string() : json.string_or("");
  if (name.empty()) return std::nullopt;
  return vocabulary.require(name, json);
}

// An id, or a list whose first counts. Configs often keep a default that their vocabulary lacks.
OptionalId configured_id(const JsonValue& json, const Vocabulary& vocabulary) {
  const std::vector<JsonValue> ids = json.is_array() ? json.elements() : std::vector{json};
  if (ids.empty() || !ids[0]) return std::nullopt;
  using Limits = std::numeric_limits<std::int32_t>;
  const auto id = static_cast<std::int32_t>(ids[0].integer(Limits::min(), Limits::max()));
  return vocabulary.token(id) != nullptr ? OptionalId(id) : std::nullopt;
}

OptionalId usual_id(const Role& role, const Vocabulary& vocabulary) {
  for (const std::string_view name : role.usual_names) {
    if (const OptionalId id = name.empty() ? std::nullopt : vocabulary.find(name)) return id;
  }
  return std::nullopt;
}

void extend_map(Source& source, const JsonValue& map, JsonMembers members) {
  map.for_each_member([&](const std::string& key, const JsonValue& value) { members[key] = value.dump(); });
  std::string text;
  for (const auto& [key, value] : members) {
    text += fmt::format("{}\n  {}: {}", text.empty() ? '{' : ',', json_quote(key), value);
  }
  std::erase_if(source.files, [](const TokenizerFile& file) { return file.name == kMapName; });
  source.files.push_back({std::string(kMapName), text + "\n}\n"});
}

}  // namespace

SpecialTokens find_special_tokens(Source& source, const Vocabulary& vocabulary,
                                  const SpecialTokens& defaults) {
  const JsonValue settings = source.json("tokenizer_config.json");
  const JsonValue map = source.json(kMapName);
  const JsonValue model_config = source.json("config.json");
  SpecialTokens special;
  JsonMembers from_model_config;
  for (const Role& role : kRoles) {
    OptionalId& id = special.*role.id;
    if (settings.has(role.key) || map.has(role.key)) {
      id = named_id((settings.has(role.key) ? settings : map)[role.key], vocabulary);
      continue;
    }
    id = configured_id(model_config[fmt::format("{}_id", role.key)], vocabulary);
    if (id) {
      from_model_config[std::string(role.key)] = json_quote(*vocabulary.token(*id));
    } else {
      id = defaults.*role.id ? defaults.*role.id : usual_id(role, vocabulary);
    }
  }
  if (!from_model_config.empty()) extend_map(source, map, std::move(from_model_config));
  while (const OptionalId id = vocabulary.find(fmt::format("<extra_id_{}>", special.sentinels.size()))) {
    special.sentinels.push_back(*id);
  }
  return special;
}

}  // namespace quaver::tokenizers
