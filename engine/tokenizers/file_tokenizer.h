#pragma once

#include "engine/tokenizers/added_tokens.h"
#include "engine/tokenizers/control_tokens.h"
#include "engine/tokenizers/source.h"
#include "engine/tokenizers/stages.h"
#include "engine/tokenizers/vocabulary.h"

namespace quaver::tokenizers {

// What tokenizers read from files have in common. A subclass handles valid UTF-8 and known ids only.
class FileTokenizer : public Tokenizer {
 public:
  void encode(std::string_view text, std::vector<std::int32_t>& ids) const final;
  std::vector<std::int32_t> encode_with_template(std::string_view text) const final;
  std::span<const std::int32_t> opening() const final { return template_.before; }
  bool is_control(std::int32_t id) const final { return controls_.contains(id); }
  std::int64_t escape_controls(std::string& text) const final { return controls_.escape(text); }
  void encode_escaped(std::string_view text, std::vector<std::int32_t>& ids) const final;
  std::int64_t vocab_size() const final { return vocabulary_.size(); }
  const SpecialTokens& special() const final { return special_; }
  std::uint64_t fingerprint() const final;
  std::optional<TextCut> find_cut(std::string_view text, std::size_t from) const final;
  std::span<const TokenizerFile> files() const final { return source_.files; }

 protected:
  explicit FileTokenizer(Source source) : source_(std::move(source)) {}

  // `escape`, unless it is empty, is a character that only keeps added tokens from being found.
  virtual void encode_valid(std::string_view text, std::string_view escape,
                            std::vector<std::int32_t>& ids) const = 0;
  // The units of a text that are encoded independently, spelled so that the outline of two texts in a row
  // is that of the whole exactly when they may be encoded apart.
  virtual std::string outline(std::string_view text) const = 0;
  virtual std::size_t longest_added_token() const = 0;

  // The tokens that tokenizer_config.json and added_tokens.json add.
  std::vector<AddedToken> added_by_settings() const;
  std::string token_or_number(std::int32_t id) const;

  // Makes control tokens of those with a role, whatever the files call them.
  void set_special(SpecialTokens special);
  // Replaces the control tokens among the ids of `word`, from `first` on, by their characters.
  void spell_out_controls(std::string_view word, std::size_t first, std::vector<std::int32_t>& ids) const;
  static std::string without(std::string_view text, std::string_view escape);

  Source source_;
  Vocabulary vocabulary_;  // with the added tokens
  SpecialTokens special_;
  ControlTokens controls_;
  Template template_;

 private:
  std::optional<TextCut> cut_in_gap(std::string_view text, std::size_t gap, std::size_t context) const;
};

std::unique_ptr<Tokenizer> make_json_tokenizer(Source source);
std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(Source source);

}  // namespace quaver::tokenizers
