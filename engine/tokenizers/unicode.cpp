#include "engine/tokenizers/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <span>

#include "core/error.h"
#include "engine/tokenizers/unicode_versions.h"

namespace quaver::tokenizers {
namespace {

bool contains(std::span<const CodeRange> sorted, char32_t code) {
  const auto range = std::ranges::lower_bound(sorted, code, {}, &CodeRange::last);
  return range != sorted.end() && range->first <= code;
}

// Letters in circles and squares: symbols by category, yet alphabetic.
constexpr auto kEnclosedLetters =
    std::to_array<CodeRange>({{0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}});

constexpr auto kCjkIdeographs = std::to_array<CodeRange>({{0x3400, 0x4DBF},
                                                          {0x4E00, 0x9FFF},
                                                          {0xF900, 0xFAFF},
                                                          {0x20000, 0x2A6DF},
                                                          {0x2A700, 0x2B81F},
                                                          {0x2B920, 0x2CEAF},
                                                          {0x2F800, 0x2FA1F}});

constexpr auto kWhitespace = std::to_array<CodeRange>({{0x9, 0xD},
                                                       {0x20, 0x20},
                                                       {0x85, 0x85},
                                                       {0xA0, 0xA0},
                                                       {0x1680, 0x1680},
                                                       {0x2000, 0x200A},
                                                       {0x2028, 0x2029},
                                                       {0x202F, 0x202F},
                                                       {0x205F, 0x205F},
                                                       {0x3000, 0x3000}});

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

struct Sequence {
  std::size_t size;
  bool well_formed;
};

// The character that `text` starts with, or else the longest start of one (the Unicode Standard, table 3-7).
Sequence first_sequence(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const std::size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  const int lowest_second = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  const int highest_second = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  const int second = text.size() > 1 ? static_cast<unsigned char>(text[1]) : 0;
  if (second < lowest_second || second > highest_second) return {1, false};
  std::size_t found = 2;
  while (found < std::min(size, text.size()) && is_continuation(text[found])) ++found;
  return {found, found == size};
}

// Printable Latin-1 bytes spell themselves; the other 68 take the code points from U+0100, in order.
constexpr std::array<char32_t, 256> kByteSpellings = [] {
  std::array<char32_t, 256> codes{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    codes[byte] = printable ? byte : spare++;
  }
  return codes;
}();

std::string library_normal_form(std::string_view text, NormalForm form) {
  int options = UTF8PROC_STABLE;
  options |= form == NormalForm::nfc || form == NormalForm::nfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE;
  if (form == NormalForm::nfkc || form == NormalForm::nfkd) options |= UTF8PROC_COMPAT;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) throw Error("Unicode normalization failed: {}", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(result), static_cast<std::size_t>(size)};
}

}  // namespace

std::string repaired_utf8(std::string_view text) {
  std::string repaired;
  while (!text.empty()) {
    const Sequence sequence = first_sequence(text);
    repaired += sequence.well_formed ? text.substr(0, sequence.size) : "\xEF\xBF\xBD";
    text.remove_prefix(sequence.size);
  }
  return repaired;
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<std::size_t>(size));
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  while (!from.empty()) {
    const std::size_t found = text.find(from);
    if (found == std::string_view::npos) break;
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

bool is_whitespace(char32_t code) { return (code <= 0x20 || code >= 0x85) && contains(kWhitespace, code); }
bool is_number(char32_t code) {
  if (code > 0xFFFF && (contains(kRecentNumbers, code) || contains(kLatestNumbers, code))) return true;
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_mark(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); }

bool is_word_character(char32_t code) {
  const bool joiner = code == 0x200C || code == 0x200D;
  return joiner || contains(kEnclosedLetters, code) || contains(kRecentLetters, code) ||
         in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC);
}

std::string_view without_leading_whitespace(std::string_view text) {
  while (!text.empty()) {
    const Character first = character_at(text, 0);
    if (!is_whitespace(first.code)) break;
    text.remove_prefix(first.size);
  }
  return text;
}

std::string_view without_trailing_whitespace(std::string_view text) {
  while (!text.empty()) {
    const Character last = character_before(text, text.size());
    if (!is_whitespace(last.code)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

bool is_punctuation(char32_t code) {
  if (code < 0x80) return in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO);
  if (code == 0x166D || code == 0x111C9) return true;  // in other categories since
  return in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) && !contains(kNewerThanBert, code);
}

bool is_control(char32_t code) {
  if (code < 0x7F) return code < 0x20 && code != '\t' && code != '\n' && code != '\r';
  return in_categories(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) && !contains(kNewerThanBert, code);
}

bool is_nonspacing_mark(char32_t code) {
  if (code < 0x300) return false;
  if (code == 0x1734) return true;  // in another category since
  return in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN) && !contains(kNewerThanBert, code);
}

bool is_cjk_ideograph(char32_t code) { return code >= 0x3400 && contains(kCjkIdeographs, code); }

std::string normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, is_ascii)) return std::string(text);
  std::string result;
  const char* pending = text.data();
  for_each_character(text, [&](char32_t code, std::string_view bytes) {
    if (code < kNewerThanNormalization[0].first || !contains(kNewerThanNormalization, code)) return;
    result.append(library_normal_form({pending, bytes.data()}, form)).append(bytes);
    pending = bytes.data() + bytes.size();
  });
  return result + library_normal_form({pending, text.data() + text.size()}, form);
}

std::string lower_case(std::string_view text) {
  std::string lower;
  lower.reserve(text.size());
  for_each_character(text, [&](char32_t code, std::string_view) {
    append_utf8(lower, static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))));
    if (code == 0x130) append_utf8(lower, 0x307);  // the one letter that becomes two: I with a dot above
  });
  return lower;
}

std::size_t grapheme_size(std::string_view text) {
  if (text.size() > 1 && is_ascii(text[0]) && is_ascii(text[1])) return text.starts_with("\r\n") ? 2 : 1;
  Character previous = character_at(text, 0);
  std::size_t size = previous.size;
  utf8proc_int32_t state = 0;
  while (size < text.size()) {
    const Character next = character_at(text, size);
    if (utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(previous.code),
                                         static_cast<utf8proc_int32_t>(next.code), &state)) {
      break;
    }
    size += next.size;
    previous = next;
  }
  return size;
}

void append_byte_spelling(std::string& spelling, std::string_view bytes) {
  for (const char byte : bytes) append_utf8(spelling, kByteSpellings[static_cast<unsigned char>(byte)]);
}

std::string bytes_of_spelling(std::string_view spelling) {
  std::string bytes;
  bool all_spelled = true;
  for_each_character(spelling, [&](char32_t code, std::string_view) {
    const auto byte = std::ranges::find(kByteSpellings, code) - kByteSpellings.begin();
    all_spelled = all_spelled && byte < 256;
    bytes += static_cast<char>(byte);
  });
  return all_spelled ? bytes : std::string(spelling);
}

}  // namespace quaver::tokenizers
