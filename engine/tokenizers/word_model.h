#pragma once

#include <memory>

#include "engine/tokenizers/vocabulary.h"

namespace quaver::tokenizers {

// The `model` of a tokenizer.json: it turns one word into ids.
class WordModel {
 public:
  virtual ~WordModel() = default;

  // Appends the ids of a word that is not empty.
  virtual void encode(std::string_view word, std::vector<std::int32_t>& ids) const = 0;
  // Whether a word's ids are those of its parts, cut before each run of U+2581. Llama 2 has no
  // pre-tokenizer, so that a whole text would otherwise be one word.
  virtual bool splits_at_spaces() const { return false; }

  const Vocabulary& vocabulary() const { return vocabulary_; }

 protected:
  Vocabulary vocabulary_;
};

std::unique_ptr<WordModel> read_bpe(const JsonValue& model);
std::unique_ptr<WordModel> read_word_piece(const JsonValue& model);
std::unique_ptr<WordModel> read_unigram(const JsonValue& model);

}  // namespace quaver::tokenizers
