#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

// UTF-8, and the character classes as the `tokenizers` package draws them. Only repaired_utf8
// takes arbitrary bytes; everything else needs valid UTF-8.
namespace quaver::tokenizers {

// U+2581, which stands for a space in SentencePiece vocabularies.
inline constexpr std::string_view kSpaceMarker = "\xE2\x96\x81";

// Each longest ill-formed sequence becomes U+FFFD, as in Python's errors="replace".
std::string repaired_utf8(std::string_view text);

inline bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

struct Character {
  char32_t code;
  std::size_t size;  // in bytes
};

inline Character character_at(std::string_view text, std::size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t next = 1; next < size; ++next) code = code << 6 | (text[at + next] & 0x3F);
  return {code, size};
}

// The character that ends just before `end`.
inline Character character_before(std::string_view text, std::size_t end) {
  std::size_t start = end - 1;
  while (is_continuation(text[start])) --start;
  return character_at(text, start);
}

// Calls `visit(code, bytes)`.
template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  for (std::size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    visit(character.code, text.substr(at, character.size));
    at += character.size;
  }
}

void append_utf8(std::string& text, char32_t code);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

bool is_whitespace(char32_t code);
bool is_number(char32_t code);
bool is_mark(char32_t code);
bool is_word_character(char32_t code);
std::string_view without_leading_whitespace(std::string_view text);
std::string_view without_trailing_whitespace(std::string_view text);

// The classes of BERT's stages.
bool is_punctuation(char32_t code);  // with every ASCII symbol
bool is_control(char32_t code);      // without tab, CR and LF
bool is_nonspacing_mark(char32_t code);
bool is_cjk_ideograph(char32_t code);

enum class NormalForm : std::uint8_t { nfc, nfd, nfkc, nfkd };
std::string normal_form(std::string_view text, NormalForm form);
std::string lower_case(std::string_view text);
// The bytes of the extended grapheme cluster that a non-empty `text` starts with.
std::size_t grapheme_size(std::string_view text);

// Byte-level vocabularies spell each byte as one printable character.
void append_byte_spelling(std::string& spelling, std::string_view bytes);
// The inverse. A token with any other character is returned as it is.
std::string bytes_of_spelling(std::string_view spelling);

}  // namespace quaver::tokenizers
