#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/io/json_value.h"

namespace quaver::tokenizers {

// Tokens and their ids, both ways. Ids may have gaps.
class Vocabulary {
 public:
  static constexpr std::int64_t kMaxSize = 1 << 22;
  static constexpr std::size_t kMaxTokenBytes = 4096;

  Vocabulary() = default;
  // Starts with the tokens of `base`, which must outlive it.
  explicit Vocabulary(const Vocabulary* base) : base_(base), size_(base->size_) {}

  // {"token": id, ...}
  static Vocabulary read(const JsonValue& json);
  static std::int32_t read_id(const JsonValue& json);
  // Fails at `place` if the token is too long.
  static void check_token(std::string_view token, const JsonValue& place);

  // A later entry replaces an earlier one, for its token and for its id.
  void add(const std::string& token, std::int32_t id);

  std::optional<std::int32_t> find(std::string_view token) const;
  // Fails at `place` if the token is absent.
  std::int32_t require(std::string_view token, const JsonValue& place) const;
  // Null if there is none. It lasts until the next `add`.
  const std::string* token(std::int32_t id) const;
  // One more than the largest id.
  std::int64_t size() const { return size_; }

  // Appends <0x00> to <0xFF> for the bytes of `text`, if all that it needs are present.
  bool append_fallback_bytes(std::string_view text, std::vector<std::int32_t>& ids) const;
  // Whether some token outside the base has U+2581 after another character, and so spans two words.
  bool has_token_across_words() const;

  // Calls `visit(token, id)` for the tokens outside the base.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [text, id] : entries_) visit(text, id);
  }

 private:
  static constexpr std::int32_t kNoEntry = -1;

  struct Entry {
    std::string token;
    std::int32_t id;
  };

  // Where the token is in `by_token_`, or would go.
  std::size_t slot(std::string_view token) const;

  // Flat arrays, since a map's nodes for 100,000 tokens take longer to make than a megabyte takes to encode.
  const Vocabulary* base_ = nullptr;
  std::vector<Entry> entries_;
  std::vector<std::int32_t> by_token_{kNoEntry};  // an open hash table of entries, at most half full
  std::vector<std::int32_t> by_id_;
  std::int64_t size_ = 0;
};

}  // namespace quaver::tokenizers
