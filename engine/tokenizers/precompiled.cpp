#include <fmt/format.h>

#include <cstring>
#include <optional>

#include "engine/io/json_tree.h"
#include "engine/tokenizers/stages.h"
#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {
namespace {

std::string decode_base64(const JsonValue& json) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string_view text = json.string();
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  std::uint32_t bits = 0;
  int bit_count = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::size_t digit = kDigits.find(text[at]);
    if (digit == std::string_view::npos) json.fail(fmt::format("character {} is not base64", at));
    bits = bits << 6 | static_cast<std::uint32_t>(digit);
    bit_count += 6;
    if (bit_count >= 8) {
      bit_count -= 8;
      bytes += static_cast<char>(bits >> bit_count);
    }
  }
  return bytes;
}

// One slot of a darts-clone double array: a node, or the value of a key that ends at a node. The child of
// the node at index i for byte b is at i ^ offset ^ b, and its value is where the child for 0 would be.
struct Unit {
  static constexpr std::uint32_t kValueFlag = 1U << 31;

  bool is_value() const { return (bits & kValueFlag) != 0; }
  std::uint32_t value() const { return bits & ~kValueFlag; }
  std::uint32_t label() const { return bits & (kValueFlag | 0xFF); }
  bool ends_key() const { return (bits & 0x100) != 0; }
  std::uint32_t offset() const { return bits >> 10 << ((bits & 0x200) != 0 ? 8 : 0); }

  std::uint32_t bits;
};

// The rules are a u32 size, a trie of that many bytes, and the NUL-terminated replacements.
class PrecompiledNormalizer {
 public:
  explicit PrecompiledNormalizer(const JsonValue& json) {
    const std::string bytes = decode_base64(json);
    std::uint32_t trie_bytes = 0;
    if (bytes.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
    if (trie_bytes == 0 || trie_bytes % sizeof(Unit) != 0 || trie_bytes > bytes.size() - sizeof trie_bytes) {
      json.fail(fmt::format("a trie of {} bytes does not fit the {} bytes given", trie_bytes, bytes.size()));
    }
    units_.resize(trie_bytes / sizeof(Unit));
    std::memcpy(units_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
    replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
    if (!is_valid_utf8(replacements_)) json.fail("the replacements are not UTF-8");
    check_offsets(json);
  }

  std::string operator()(std::string_view text) const {
    constexpr std::size_t kMaxWholeGrapheme = 5;
    std::string result;
    result.reserve(text.size());
    while (!text.empty()) {
      const std::string_view grapheme = text.substr(0, grapheme_size(text));
      text.remove_prefix(grapheme.size());
      if (const auto whole = grapheme.size() <= kMaxWholeGrapheme ? replacement(grapheme) : std::nullopt) {
        result += *whole;
        continue;
      }
      for_each_character(grapheme, [&](char32_t, std::string_view character) {
        result += replacement(character).value_or(character);
      });
    }
    return result;
  }

 private:
  // Once every node has passed, no look-up needs a check.
  void check_offsets(const JsonValue& json) const {
    for (std::size_t index = 0; index < units_.size(); ++index) {
      const Unit unit = units_[index];
      if (unit.is_value() && index > 0) continue;
      const std::size_t children = index ^ unit.offset();
      if ((children | 0xFF) >= units_.size()) {
        json.fail(fmt::format("node {} points outside the trie of {} nodes", index, units_.size()));
      }
      if (!unit.ends_key()) continue;
      const std::size_t start = units_[children].value();
      if (start >= replacements_.size() || is_continuation(replacements_[start])) {
        json.fail(fmt::format("node {} points to byte {}, where no replacement starts", index, start));
      }
    }
  }

  // The replacement of the shortest key that `text` starts with.
  std::optional<std::string_view> replacement(std::string_view text) const {
    std::size_t children = units_[0].offset();
    for (const char symbol : text) {
      const auto byte = static_cast<unsigned char>(symbol);
      const Unit child = units_[children ^ byte];
      if (byte == 0 || child.label() != byte) break;
      children ^= byte ^ child.offset();
      if (child.ends_key()) return replacements_.c_str() + units_[children].value();
    }
    return std::nullopt;
  }

  std::vector<Unit> units_;
  std::string replacements_;
};

}  // namespace

Normalizer read_precompiled_normalizer(const JsonValue& charsmap) {
  if (charsmap.string_or("").empty()) return [](std::string_view text) { return std::string(text); };
  return PrecompiledNormalizer(charsmap);
}

}  // namespace quaver::tokenizers
