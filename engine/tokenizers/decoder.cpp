#include <array>
#include <charconv>
#include <limits>
#include <optional>

#include "engine/io/json_tree.h"
#include "engine/tokenizers/pattern.h"
#include "engine/tokenizers/stages.h"
#include "engine/tokenizers/unicode.h"

namespace quaver::tokenizers {
namespace {

using Tokens = std::vector<std::string>;

struct Position {
  bool first, last;
};

// The decoder that puts `rewrite(token, position)` in each token's place.
template <typename Rewrite>
Decoder for_each_token(Rewrite rewrite) {
  return [rewrite](Tokens& tokens) {
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      tokens[index] = rewrite(tokens[index], Position{index == 0, index + 1 == tokens.size()});
    }
  };
}

void fuse(Tokens& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens = {std::move(text)};
}

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += bytes_of_spelling(token);
  tokens = {repaired_utf8(bytes)};
}

// The byte of a token such as <0x0A>.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// A run of byte tokens becomes its text if that is UTF-8, and else a U+FFFD for each byte.
void decode_byte_fallback(Tokens& tokens) {
  Tokens decoded;
  std::string run;
  const auto end_run = [&] {
    if (!is_valid_utf8(run)) {
      decoded.insert(decoded.end(), run.size(), "\xEF\xBF\xBD");
    } else if (!run.empty()) {
      decoded.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run += *byte;
    } else {
      end_run();
      decoded.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(decoded);
}

Decoder read_word_piece_decoder(const JsonValue& json) {
  static constexpr std::array<std::string_view, 9> kClitics{" .",  " ?",  " !",   " ,",  " n't",
                                                            " 'm", " 's", " 've", " 're"};
  return for_each_token([prefix = json["prefix"].string_or("##"), cleanup = json["cleanup"].boolean_or(true)](
                            std::string token, Position position) {
    if (!position.first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : ' ' + token;
    if (!cleanup) return token;
    for (const std::string_view clitic : kClitics) token = replace_all(token, clitic, clitic.substr(1));
    return token;
  });
}

Decoder read_strip_decoder(const JsonValue& json) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  if (json["content"].string().empty()) json["content"].fail("expected one character");
  return for_each_token([content = json["content"].string(), start = json["start"].integer(0, kMost),
                         stop = json["stop"].integer(0, kMost)](std::string_view token, Position) {
    for (auto left = start; left > 0 && token.starts_with(content); --left)
      token.remove_prefix(content.size());
    for (auto left = stop; left > 0 && token.ends_with(content); --left) token.remove_suffix(content.size());
    return std::string(token);
  });
}

std::size_t total_size(const Tokens& tokens) {
  std::size_t size = 0;
  for (const std::string& token : tokens) size += token.size() + 1;
  return size;
}

Decoder read_decoder_step(const JsonValue& json) {
  const std::string& type = json["type"].string();
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "WordPiece") return read_word_piece_decoder(json);
  if (type == "Strip") return read_strip_decoder(json);
  if (type == "Metaspace") {
    return for_each_token([settings = Metaspace(json)](std::string_view token, Position position) {
      const bool was_prepended = position.first && settings.prepend != Metaspace::Prepend::never;
      return replace_all(token, settings.marker, was_prepended ? "" : " ");
    });
  }
  if (type == "BPEDecoder") {
    return for_each_token([suffix = json["suffix"].string()](std::string_view token, Position position) {
      return replace_all(token, suffix, position.last ? "" : " ");
    });
  }
  if (type == "Replace") {
    return for_each_token([pattern = Pattern::read(json["pattern"]), content = json["content"].string()](
                              std::string_view token, Position) { return pattern.replace(token, content); });
  }
  refuse_type(json);
}

}  // namespace

Decoder read_decoder(const JsonValue& json) {
  if (!json) {
    return for_each_token(
        [](const std::string& token, Position position) { return position.first ? token : ' ' + token; });
  }
  std::vector<Decoder> steps;
  for (const JsonValue& step : steps_of(json, "decoders")) steps.push_back(read_decoder_step(step));
  return [steps = std::move(steps), place = json.place()](Tokens& tokens) {
    const std::size_t size = total_size(tokens);
    for (const Decoder& step : steps) {
      step(tokens);
      check_growth(size, total_size(tokens), place);
    }
  };
}

}  // namespace quaver::tokenizers
