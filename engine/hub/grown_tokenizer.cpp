#include "engine/hub/grown_tokenizer.h"

#include <algorithm>
#include <set>

#include "engine/hub/tokenizer_files.h"
#include "engine/io/json.h"
#include "engine/tokenizers/file_tokenizer.h"

namespace quaver {
namespace {

constexpr const char* kAddedById = "added_tokens_decoder";

// The id of a token that is one already.
std::optional<int32_t> present_id(const Tokenizer& tokenizer, const Json& vocabulary,
                                  const std::string& token) {
  if (vocabulary.is_object())
    return vocabulary.contains(token) ? std::optional(vocabulary[token].get<int32_t>()) : std::nullopt;
  for (std::size_t id = 0; id < vocabulary.size(); ++id) {
    if (vocabulary[id][0] == token) return static_cast<int32_t>(id);
  }
  if (!vocabulary.is_null()) return std::nullopt;
  std::vector<int32_t> ids;
  tokenizer.encode(token, ids);
  return !ids.empty() && tokenizer.decode(std::span(ids).last(1)) == token ? std::optional(ids.back())
                                                                           : std::nullopt;
}

}  // namespace

std::unique_ptr<Tokenizer> with_added_tokens(std::unique_ptr<Tokenizer> tokenizer,
                                             const std::vector<std::string>& tokens) {
  if (tokens.empty()) return tokenizer;
  tokenizers::Source source{.files = hub_tokenizer_files(*tokenizer)};
  TokenizerFile& main_file = source.files.front();
  TokenizerFile& settings_file =
      *std::ranges::find(source.files, kTokenizerSettingsFile, &TokenizerFile::name);
  source.path = main_file.name;
  Json whole = source.is_json() ? parse_json_object(main_file.bytes, main_file.name) : Json::object();
  Json settings = parse_json_object(settings_file.bytes, settings_file.name);
  // `transformers` 4 reads the list in the settings alone, if there is one.
  const bool lists_in_settings = !source.is_json() || settings.contains(kAddedById);

  std::set<Json> added;
  for (const Json& entry : whole["added_tokens"]) added.insert(entry["content"]);
  for (const Json& entry : settings.value(kAddedById, Json())) added.insert(entry["content"]);
  const std::size_t before = added.size();
  int64_t next = tokenizer->vocab_size();
  for (const std::string& token : tokens) {
    if (!added.insert(Json(token)).second) continue;
    const std::optional<int32_t> present = present_id(*tokenizer, whole["model"]["vocab"], token);
    const int64_t id = present ? *present : next++;
    Json entry = {{"content", token},    {"special", token.starts_with("<|") && token.ends_with("|>")},
                  {"normalized", false}, {"single_word", false},
                  {"lstrip", false},     {"rstrip", false}};
    if (lists_in_settings) settings[kAddedById][std::to_string(id)] = entry;
    entry["id"] = id;
    whole["added_tokens"].push_back(std::move(entry));
  }
  if (added.size() == before) return tokenizer;

  settings_file.bytes = settings.dump(2) + '\n';
  if (!source.is_json()) return tokenizers::make_sentencepiece_tokenizer(std::move(source));
  main_file.bytes = whole.dump() + '\n';
  return tokenizers::make_json_tokenizer(std::move(source));
}

}  // namespace quaver
