#pragma once

#include <bit>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/portable.h"

namespace quaver::data {

static_assert(std::endian::native == std::endian::little, "token files are read in place");

// The number at `offset`, which need not be aligned. The caller has checked that it lies inside.
template <typename Number>
Number number_at(std::string_view bytes, int64_t offset) {
  Number value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

// In a file with prompts, the top bit of a 4-byte token says that it is part of one.
constexpr uint32_t kPromptBit = uint32_t{1} << 31;

// Where the tokens and documents of a file are, whatever its format. It points into the file's bytes.
struct TokenView {
  std::string_view tokens;
  int width = 2;  // bytes a token: 1, 2, 4 or 8
  bool is_signed = false;
  bool has_prompts = false;

  // Absent if the format has no index. Starts come straight from the file: TokenFile checks them.
  int64_t documents = 0;
  std::function<int64_t(int64_t)> document_start;

  std::optional<uint64_t> tokenizer;  // its fingerprint, if the format records it
  int64_t tokenizer_vocab = 0;

  int64_t size() const { return std::ssize(tokens) / width; }
};

}  // namespace quaver::data
