#include <fmt/format.h>

#include <unordered_set>

#include "engine/tokenizers/file_tokenizer.h"
#include "engine/tokenizers/special_tokens.h"
#include "engine/tokenizers/unicode.h"
#include "engine/tokenizers/word_cache.h"

namespace quaver::tokenizers {
namespace {

std::unique_ptr<WordModel> read_model(const JsonValue& json) {
  if (!json) json.fail("missing, so this is not a tokenizer.json");
  // Old files have no type.
  std::string type = json["vocab"].is_array() ? "Unigram" : "WordPiece";
  if (json.has("merges")) type = "BPE";
  type = json["type"].string_or(type);
  if (type == "BPE") return read_bpe(json);
  if (type == "WordPiece") return read_word_piece(json);
  if (type == "Unigram") return read_unigram(json);
  refuse_type(json);
}

// The length of the first part of a word that is cut before each run of U+2581.
std::size_t first_spaced_part(std::string_view word) {
  std::size_t at = 0;
  while (word.substr(at).starts_with(kSpaceMarker)) at += kSpaceMarker.size();
  return std::min(word.find(kSpaceMarker, at), word.size());
}

class JsonTokenizer final : public FileTokenizer {
 public:
  explicit JsonTokenizer(Source source) : FileTokenizer(std::move(source)) {
    const JsonValue json = source_.json(Source::kJsonName);
    normalize_ = read_normalizer(json["normalizer"]);
    pre_tokenize_ = read_pre_tokenizer(json["pre_tokenizer"]);
    decode_ = read_decoder(json["decoder"]);
    model_ = read_model(json["model"]);
    vocabulary_ = Vocabulary(&model_->vocabulary());
    read_added_tokens(json["added_tokens"]);
    if (vocabulary_.size() == 0) json["model"].fail("the vocabulary is empty");
    template_ = read_template(json["post_processor"], vocabulary_.size());
    set_special(find_special_tokens(source_, vocabulary_, {}));
  }

  std::string decode(std::span<const std::int32_t> ids) const override {
    std::vector<std::string> tokens;
    for (const std::int32_t id : ids) tokens.push_back(token_or_number(id));
    decode_(tokens);
    std::string text;
    for (const std::string& token : tokens) text += token;
    return text;
  }

 private:
  void read_added_tokens(const JsonValue& list) {
    std::vector<AddedToken> tokens;
    std::unordered_set<std::string> contents;
    for (const JsonValue& entry : list.elements()) {
      tokens.push_back(AddedToken::read(entry, Vocabulary::read_id(entry["id"])));
      contents.insert(tokens.back().content);
    }
    for (AddedToken& token : added_by_settings()) {
      if (!contents.contains(token.content)) tokens.push_back(std::move(token));
    }
    for (AddedToken& token : tokens) {
      vocabulary_.add(token.content, token.id);
      if (token.is_control) controls_.add(token.content, token.id);
      if (token.normalized) token.content = normalize_(token.content);
      AddedTokenFinder& finder = token.normalized ? normalized_tokens_ : raw_tokens_;
      finder.add(std::move(token));
    }
  }

  // Every stage before the model.
  template <typename EmitWord>
  void split(std::string_view text, std::string_view escape, EmitWord emit_word,
             const AddedTokenFinder::IdSink& emit_id) const {
    const WordSink emit_parts = [&, spaced = model_->splits_at_spaces()](std::string_view word, bool) {
      while (!word.empty()) {
        const std::size_t size = spaced ? first_spaced_part(word) : word.size();
        emit_word(word.substr(0, size));
        word.remove_prefix(size);
      }
    };
    const auto split_raw = [&](std::string_view raw, bool starts_text) {
      const auto split_normalized = [&](std::string_view part, bool starts_raw) {
        const std::string plain = escape.empty() ? "" : without(part, escape);
        pre_tokenize_(escape.empty() ? part : plain, starts_text && starts_raw, emit_parts);
      };
      normalized_tokens_.split(normalize_(raw), split_normalized, emit_id);
    };
    raw_tokens_.split(text, split_raw, emit_id);
  }

  void encode_valid(std::string_view text, std::string_view escape,
                    std::vector<std::int32_t>& ids) const override {
    const auto add_word = [&](std::string_view word) {
      const std::size_t first = ids.size();
      cache_.encode(*model_, word, ids);
      if (!escape.empty()) spell_out_controls(word, first, ids);
    };
    split(text, escape, add_word, [&](std::int32_t id) { ids.push_back(id); });
  }

  // Words and added tokens, each ended by a byte that UTF-8 never has.
  std::string outline(std::string_view text) const override {
    std::string units;
    const auto add_word = [&](std::string_view word) { units.append(word) += '\xFF'; };
    split(text, {}, add_word, [&](std::int32_t id) { units.append(std::to_string(id)) += '\xFE'; });
    return units;
  }

  std::size_t longest_added_token() const override {
    return std::max(raw_tokens_.longest(), normalized_tokens_.longest());
  }

  AddedTokenFinder raw_tokens_, normalized_tokens_;
  Normalizer normalize_;
  PreTokenizer pre_tokenize_;
  std::unique_ptr<WordModel> model_;
  Decoder decode_;
  WordCache cache_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_json_tokenizer(Source source) {
  return std::make_unique<JsonTokenizer>(std::move(source));
}

}  // namespace quaver::tokenizers
