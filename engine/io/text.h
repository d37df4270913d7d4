#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

// Text as people save it: UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with LF, CRLF
// or CR line ends. It comes out as valid UTF-8 with LF. Anything else is an InputError with the line.
namespace quaver {

class TextDecoder {
 public:
  // `name` is what messages call the input.
  explicit TextDecoder(std::string name) : name_(std::move(name)) {}

  // Appends the text of the next `bytes`, which may end inside a character unless they are the `last`.
  void feed(std::string_view bytes, bool last, std::string& text);

 private:
  std::size_t detect_encoding();
  // Each takes the character at the start of `bytes` and returns its length, or 0 if it is cut short.
  std::size_t take_utf8(std::string_view bytes, std::string& text);
  std::size_t take_wide(std::string_view bytes, std::string& text);
  void append(char32_t code, std::string& text);

  std::string name_;
  std::string pending_;
  std::size_t unit_bytes_ = 0;  // 1, 2 or 4 once the encoding is known
  bool big_endian_ = false;
  bool after_cr_ = false;
  std::int64_t line_ = 1;
};

// Reads a file of any size piece by piece.
class TextReader {
 public:
  explicit TextReader(const std::filesystem::path& path);

  // Appends the next piece. Returns false, with nothing appended, once the file has been used up.
  bool read(std::string& text);
  std::int64_t bytes_read() const { return bytes_read_; }

 private:
  std::filesystem::path path_;
  std::ifstream stream_;
  TextDecoder decoder_;
  std::int64_t bytes_read_ = 0;
};

std::string decode_text(std::string_view bytes, const std::string& name);

// A whole file, which may hold at most `most_bytes`.
std::string read_text(const std::filesystem::path& path, std::int64_t most_bytes);

}  // namespace quaver
