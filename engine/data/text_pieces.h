#pragma once

#include <optional>

#include "engine/io/text.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

// A part of a file that can be tokenized alone.
struct TextPiece {
  std::string text;
  std::int64_t first_line = 1;
  bool is_first = false;
  bool is_last = false;
};

// Cuts a file of any size into pieces: JSON Lines between lines, and text where `tokenizer` allows.
class TextPieces {
 public:
  TextPieces(const std::filesystem::path& path, bool by_lines, const Tokenizer& tokenizer);

  // Empty once the file is used up. An empty file has no pieces.
  std::optional<TextPiece> next();
  std::int64_t bytes_read() const { return reader_.bytes_read(); }

 private:
  std::optional<TextCut> find_cut() const;

  std::string name_;
  TextReader reader_;
  bool by_lines_;
  const Tokenizer& tokenizer_;
  std::string pending_;
  std::int64_t line_ = 1;
  bool has_begun_ = false;
};

}  // namespace quaver::data
