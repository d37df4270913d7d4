#include "engine/tokenizers/added_tokens.h"

#include <utility>

#include "engine/tokenizers/unicode.h"
#include "engine/tokenizers/vocabulary.h"

namespace quaver::tokenizers {
namespace {

bool touches_word(std::string_view text, std::size_t start, std::size_t end) {
  return (start > 0 && is_word_character(character_before(text, start).code)) ||
         (end < text.size() && is_word_character(character_at(text, end).code));
}

}  // namespace

AddedToken AddedToken::read(const JsonValue& json, std::int32_t id) {
  Vocabulary::check_token(json["content"].string(), json);
  return {.content = json["content"].string(),
          .id = id,
          .takes_space_before = json["lstrip"].boolean_or(false),
          .takes_space_after = json["rstrip"].boolean_or(false),
          .single_word = json["single_word"].boolean_or(false),
          .normalized = json["normalized"].boolean_or(false),
          .is_control = json["special"].boolean_or(false)};
}

void AddedTokenFinder::add(AddedToken token) {
  if (token.content.empty()) return;
  indices_.insert(token.content, static_cast<std::int32_t>(tokens_.size()));
  first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  longest_ = std::max(longest_, token.content.size());
  tokens_.push_back(std::move(token));
}

void AddedTokenFinder::split(std::string_view text, const TextSink& emit_text, const IdSink& emit_id) const {
  std::size_t passed = 0;
  for (std::size_t at = 0; at < text.size() && !tokens_.empty();) {
    const bool may_start = first_bytes_[static_cast<unsigned char>(text[at])];
    const auto found = may_start ? indices_.longest_prefix(text.substr(at)) : std::nullopt;
    if (!found) {
      ++at;
      continue;
    }
    const AddedToken& token = tokens_[static_cast<std::size_t>(found->value)];
    const std::size_t start = std::exchange(at, at + found->size);
    if (token.single_word && touches_word(text, start, at)) continue;

    std::string_view before = text.substr(passed, start - passed);
    if (token.takes_space_before) before = without_trailing_whitespace(before);
    if (!before.empty()) emit_text(before, passed == 0);
    emit_id(token.id);
    if (token.takes_space_after) at = text.size() - without_leading_whitespace(text.substr(at)).size();
    passed = at;
  }
  if (passed < text.size()) emit_text(text.substr(passed), passed == 0);
}

}  // namespace quaver::tokenizers
