#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/io/json_value.h"

// The stages of a tokenizer.json on either side of its model, each read from its member of the file. Null
// gives the stage that changes nothing, and an unknown type is an InputError. All text is valid UTF-8.
namespace quaver::tokenizers {

using Normalizer = std::function<std::string(std::string_view text)>;
Normalizer read_normalizer(const JsonValue& json);
// SentencePiece's compiled rules, in base64.
Normalizer read_precompiled_normalizer(const JsonValue& charsmap);

// No token spans two words. `starts_text` says that nothing came before, not even an added token.
using WordSink = std::function<void(std::string_view word, bool starts_text)>;
using PreTokenizer = std::function<void(std::string_view text, bool starts_text, const WordSink& emit)>;
PreTokenizer read_pre_tokenizer(const JsonValue& json);

// The ids on either side of a single text.
struct Template {
  std::vector<std::int32_t> before, after;
};
Template read_template(const JsonValue& post_processor, std::int64_t vocab_size);

// Rewrites a list of tokens so that, joined, they are the text.
using Decoder = std::function<void(std::vector<std::string>& tokens)>;
Decoder read_decoder(const JsonValue& json);

// The settings that Metaspace has as a pre-tokenizer and as a decoder.
struct Metaspace {
  enum class Prepend : std::uint8_t { always, first, never };

  explicit Metaspace(const JsonValue& json);

  std::string marker;
  Prepend prepend = Prepend::always;
  bool split = true;
};

// The steps of a stage, in order: none for null, and for a Sequence those of its list `key`.
std::vector<JsonValue> steps_of(const JsonValue& stage, std::string_view key);

// Refuses steps that have blown a text of `before` bytes up to `after`, as repeated replacements can.
void check_growth(std::size_t before, std::size_t after, const std::string& place);

[[noreturn]] void refuse_type(const JsonValue& stage);

}  // namespace quaver::tokenizers
