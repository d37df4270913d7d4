#include <limits>

#include "engine/tokenizers/byte_trie.h"
#include "engine/tokenizers/unicode.h"
#include "engine/tokenizers/word_model.h"

namespace quaver::tokenizers {
namespace {

class WordPiece final : public WordModel {
 public:
  explicit WordPiece(const JsonValue& json)
      : max_characters_(
            json["max_input_chars_per_word"].integer(0, std::numeric_limits<std::int64_t>::max())) {
    vocabulary_ = Vocabulary::read(json["vocab"]);
    unknown_ = vocabulary_.require(json["unk_token"].string(), json["unk_token"]);
    const std::string prefix = json["continuing_subword_prefix"].string();
    vocabulary_.for_each([&](std::string_view token, std::int32_t id) {
      starts_.insert(token, id);
      if (token.starts_with(prefix)) continuations_.insert(token.substr(prefix.size()), id);
    });
  }

  void encode(std::string_view word, std::vector<std::int32_t>& ids) const override {
    if (std::ssize(word) - std::ranges::count_if(word, is_continuation) > max_characters_) {
      return ids.push_back(unknown_);
    }
    const std::size_t size_before = ids.size();
    for (const ByteTrie* pieces = &starts_; !word.empty(); pieces = &continuations_) {
      const std::optional<ByteTrie::Prefix> piece = pieces->longest_prefix(word);
      if (!piece) {
        ids.resize(size_before);
        return ids.push_back(unknown_);
      }
      ids.push_back(piece->value);
      word.remove_prefix(piece->size);
    }
  }

 private:
  std::int64_t max_characters_;
  std::int32_t unknown_ = 0;
  ByteTrie starts_;
  ByteTrie continuations_;  // without their prefix
};

}  // namespace

std::unique_ptr<WordModel> read_word_piece(const JsonValue& model) {
  return std::make_unique<WordPiece>(model);
}

}  // namespace quaver::tokenizers
