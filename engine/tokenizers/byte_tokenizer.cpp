#include "engine/tokenizers/byte_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/random.h"
#include "engine/tokenizers/control_tokens.h"

namespace quaver {
namespace {

constexpr std::int32_t kByteCount = 256;
constexpr int kSentinelCount = 100;

class ByteTokenizer final : public Tokenizer {
 public:
  explicit ByteTokenizer(ByteSpecials specials) : specials_(specials), names_(byte_special_names(specials)) {
    std::int32_t next = kByteCount;
    if (specials != ByteSpecials::none) special_.pad = next++;
    if (specials == ByteSpecials::masking) {
      special_.cls = next++;
      special_.sep = next++;
      special_.mask = next++;
    } else if (specials == ByteSpecials::spans) {
      special_.eos = next++;
      for (int index = 0; index < kSentinelCount; ++index) special_.sentinels.push_back(next++);
    }
    if (special_.cls) opening_ = {*special_.cls};
    for (const std::string& name : names_) longest_name_ = std::max(longest_name_, name.size());
  }

  void encode(std::string_view text, std::vector<std::int32_t>& ids) const override {
    if (names_.empty()) {
      const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
      ids.insert(ids.end(), bytes, bytes + text.size());
      return;
    }
    while (!text.empty()) {
      const std::optional<std::size_t> name = name_at(text);
      ids.push_back(name ? kByteCount + static_cast<std::int32_t>(*name)
                         : static_cast<unsigned char>(text[0]));
      text.remove_prefix(name ? names_[*name].size() : 1);
    }
  }

  std::vector<std::int32_t> encode_with_template(std::string_view text) const override {
    std::vector<std::int32_t> ids = opening_;
    encode(text, ids);
    if (special_.sep) ids.push_back(*special_.sep);
    if (special_.eos) ids.push_back(*special_.eos);
    return ids;
  }

  std::span<const std::int32_t> opening() const override { return opening_; }
  bool is_control(std::int32_t id) const override { return id >= kByteCount && id < vocab_size(); }

  std::int64_t escape_controls(std::string& text) const override {
    if (names_.empty()) return 0;
    return tokenizers::escape_where(text, [&](std::string_view rest) { return name_at(rest).has_value(); });
  }

  void encode_escaped(std::string_view text, std::vector<std::int32_t>& ids) const override {
    for (std::size_t at = 0; (at = text.find(kEscape)) != std::string_view::npos; text.remove_prefix(at + 1))
      encode(text.substr(0, at), ids);
    encode(text, ids);
  }

  std::string decode(std::span<const std::int32_t> ids) const override {
    std::string text;
    for (const std::int32_t id : ids) {
      if (id < 0 || id >= vocab_size()) {
        text += fmt::format("<|{}|>", id);
      } else if (id < kByteCount) {
        text += static_cast<char>(id);
      } else {
        text += names_[static_cast<std::size_t>(id - kByteCount)];
      }
    }
    return text;
  }

  std::int64_t vocab_size() const override { return kByteCount + std::ssize(names_); }
  const SpecialTokens& special() const override { return special_; }
  std::uint64_t fingerprint() const override {
    return random_u64(kByteCount, static_cast<std::uint64_t>(specials_), 0);
  }

  std::optional<TextCut> find_cut(std::string_view text, std::size_t from) const override {
    // Anywhere that no special name can have begun shortly before.
    for (std::size_t at = std::max({from, longest_name_, std::size_t{1}}); at < text.size(); ++at) {
      const std::string_view before = text.substr(at - longest_name_, longest_name_);
      if (std::ranges::none_of(before, opens_name)) return TextCut{at, at};
    }
    return std::nullopt;
  }

  std::span<const TokenizerFile> files() const override { return {}; }

 private:
  static bool opens_name(char byte) { return byte == '[' || byte == '<'; }

  // The index of the special name that `text` starts with.
  std::optional<std::size_t> name_at(std::string_view text) const {
    if (!opens_name(text[0])) return std::nullopt;
    for (std::size_t index = 0; index < names_.size(); ++index) {
      if (text.starts_with(names_[index])) return index;
    }
    return std::nullopt;
  }

  ByteSpecials specials_;
  std::vector<std::string> names_;
  std::size_t longest_name_ = 0;
  SpecialTokens special_;
  std::vector<std::int32_t> opening_;
};

}  // namespace

std::vector<std::string> byte_special_names(ByteSpecials specials) {
  if (specials == ByteSpecials::none) return {};
  if (specials == ByteSpecials::masking) return {"[PAD]", "[CLS]", "[SEP]", "[MASK]"};
  std::vector<std::string> names{"<pad>", "</s>"};
  for (int index = 0; index < kSentinelCount; ++index) names.push_back(fmt::format("<extra_id_{}>", index));
  return names;
}

std::unique_ptr<Tokenizer> make_byte_tokenizer(ByteSpecials specials) {
  return std::make_unique<ByteTokenizer>(specials);
}

}  // namespace quaver
