#pragma once

#include <bitset>
#include <unordered_set>

#include "engine/tokenizers/byte_trie.h"
#include "engine/tokenizers/tokenizer.h"
#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {

// Puts Tokenizer::kEscape after each character at which `starts_token(the rest of the text)`, and counts
// them.
template <typename Predicate>
std::int64_t escape_where(std::string& text, const Predicate& starts_token) {
  std::string escaped;
  std::size_t copied = 0;
  std::int64_t count = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!starts_token(std::string_view(text).substr(at))) continue;
    while (at + 1 < text.size() && is_continuation(text[at + 1])) ++at;
    escaped.append(text, copied, at + 1 - copied) += Tokenizer::kEscape;
    copied = at + 1;
    ++count;
  }
  if (count > 0) text = escaped.append(text, copied);
  return count;
}

class ControlTokens {
 public:
  void add(std::string_view content, std::int32_t id) {
    ids_.insert(id);
    // One character has no inside to escape.
    if (content.empty() || character_at(content, 0).size == content.size()) return;
    spellings_.insert(content, id);
    first_bytes_.set(static_cast<unsigned char>(content[0]));
  }

  bool contains(std::int32_t id) const { return ids_.contains(id); }

  std::int64_t escape(std::string& text) const {
    return escape_where(text, [&](std::string_view rest) {
      return first_bytes_[static_cast<unsigned char>(rest[0])] && spellings_.longest_prefix(rest);
    });
  }

 private:
  std::unordered_set<std::int32_t> ids_;
  ByteTrie spellings_;
  std::bitset<256> first_bytes_;
};

}  // namespace quaver::tokenizers
