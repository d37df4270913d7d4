#pragma once

#include "engine/tokenizers/added_tokens.h"
#include "engine/tokenizers/source.h"
#include "engine/tokenizers/stages.h"
#include "engine/tokenizers/vocabulary.h"

namespace quaver::tokenizers {

// What tokenizers read from files have in common. A subclass handles valid UTF-8 and known ids only.
class FileTokenizer : public Tokenizer {
 public:
  void encode(std::string_view text, std::vector<std::int32_t>& ids) const final;
  std::vector<std::int32_t> encode_with_template(std::string_view text) const final;
  std::int64_t vocab_size() const final { return vocabulary_.size(); }
  const SpecialTokens& special() const final { return special_; }
  std::uint64_t fingerprint() const final;
  std::optional<TextCut> find_cut(std::string_view text, std::size_t from) const final;
  std::span<const TokenizerFile> files() const final { return source_.files; }

 protected:
  explicit FileTokenizer(Source source) : source_(std::move(source)) {}

  virtual void encode_valid(std::string_view text, std::vector<std::int32_t>& ids) const = 0;
  // The units of a text that are encoded independently, spelled so that the outline of two texts in a row
  // is that of the whole exactly when they may be encoded apart.
  virtual std::string outline(std::string_view text) const = 0;
  virtual std::size_t longest_added_token() const = 0;

  // The tokens that tokenizer_config.json and added_tokens.json add.
  std::vector<AddedToken> added_by_settings() const;
  std::string token_or_number(std::int32_t id) const;

  Source source_;
  Vocabulary vocabulary_;  // with the added tokens
  SpecialTokens special_;
  Template template_;

 private:
  std::optional<TextCut> cut_in_gap(std::string_view text, std::size_t gap, std::size_t context) const;
};

std::unique_ptr<Tokenizer> make_json_tokenizer(Source source);
std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(Source source);

}  // namespace quaver::tokenizers
