#pragma once

#include <optional>

#include "engine/io/text.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

// A part of a file that can be tokenized alone.
struct TextPiece {
  std::string text;
  bool is_first = false;
  bool is_last = false;
};

// Cuts a text of any size into pieces, where `tokenizer` allows.
class TextPieces {
 public:
  TextPieces(TextReader reader, const Tokenizer& tokenizer);

  // Empty once the file is used up. An empty file has no pieces.
  std::optional<TextPiece> next();
  std::int64_t bytes_read() const { return reader_.bytes_read(); }

 private:
  std::optional<TextCut> find_cut() const;

  TextReader reader_;
  const Tokenizer& tokenizer_;
  std::string pending_;
  bool has_begun_ = false;
};

}  // namespace quaver::data
