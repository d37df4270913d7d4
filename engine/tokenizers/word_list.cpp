#include "engine/tokenizers/word_list.h"

#include <algorithm>

#include "core/error.h"
#include "engine/io/json.h"

namespace quaver::tokenizers {

std::string json_of_word_list(std::string_view words, const JsonValue& settings, const std::string& name) {
  Json vocab = Json::object();
  for (int64_t id = 0; !words.empty(); ++id) {
    const std::string_view word = words.substr(0, words.find('\n'));
    vocab[std::string(word)] = id;
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
  Json added = Json::array();
  // Its text and id, or null if the list lacks it.
  const auto special = [&](const char* key, const char* usual, bool is_needed) -> Json {
    const JsonValue given = settings[key];
    const std::string token = given.is_object() ? given["content"].string() : given.string_or(usual);
    if (!vocab.contains(token)) {
      if (is_needed) throw InputError("{}: a WordPiece vocabulary needs the line {}", name, token);
      return nullptr;
    }
    added.push_back({{"id", vocab[token]},
                     {"content", token},
                     {"special", true},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false}});
    return Json::array({token, vocab[token]});
  };
  special("pad_token", "[PAD]", false);
  const Json unknown = special("unk_token", "[UNK]", true);
  const Json opening = special("cls_token", "[CLS]", true);
  const Json closing = special("sep_token", "[SEP]", true);
  special("mask_token", "[MASK]", false);
  const JsonValue strips_accents = settings["strip_accents"];
  const Json whole = {{"version", "1.0"},
                      {"added_tokens", added},
                      {"normalizer",
                       {{"type", "BertNormalizer"},
                        {"clean_text", true},
                        {"handle_chinese_chars", settings["tokenize_chinese_chars"].boolean_or(true)},
                        {"strip_accents", strips_accents ? Json(strips_accents.boolean()) : Json()},
                        {"lowercase", settings["do_lower_case"].boolean_or(true)}}},
                      {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
                      {"post_processor", {{"type", "BertProcessing"}, {"cls", opening}, {"sep", closing}}},
                      {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}},
                      {"model",
                       {{"type", "WordPiece"},
                        {"unk_token", unknown[0]},
                        {"continuing_subword_prefix", "##"},
                        {"max_input_chars_per_word", 100},
                        {"vocab", vocab}}}};
  return whole.dump() + '\n';
}

}  // namespace quaver::tokenizers
