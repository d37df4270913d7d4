#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/error.h"
#include "engine/io/byte_source.h"

// Text as people save it: UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with LF, CRLF
// or CR line ends. It comes out as valid UTF-8 with LF. Anything else is an InputError with the line.
namespace quaver {

// The bytes of a line are not text, though those of the others may be.
class BadTextError : public InputError {
 public:
  using InputError::InputError;
};

// Reads text of any size piece by piece.
class TextReader {
 public:
  static constexpr char kBadCharacter = '\xFF';

  // `name` is what messages call the input.
  TextReader(std::unique_ptr<ByteSource> source, std::string name);
  explicit TextReader(const std::filesystem::path& path) : TextReader(file_source(path), path.string()) {}
  TextReader(TextReader&&) noexcept;
  ~TextReader();

  // From now on, what would be a BadTextError is kBadCharacter in the text.
  void mark_bad_characters();

  // Appends the next piece. Returns false, with nothing appended, once the text has been used up.
  bool read(std::string& text);
  std::int64_t bytes_read() const;
  // The line that the next piece starts in, from 1.
  std::int64_t line() const;
  const std::string& name() const;

 private:
  class Decoder;
  std::unique_ptr<Decoder> decoder_;
};

std::string decode_text(std::string_view bytes, const std::string& name);

// A whole file, which may hold at most `most_bytes`.
std::string read_text(const std::filesystem::path& path, std::int64_t most_bytes);

}  // namespace quaver
