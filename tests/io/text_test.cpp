#include "engine/io/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <iconv.h>

#include <random>

#include "tests/support/support.h"

namespace quaver {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

// The C library's conversion, which shares nothing with ours.
std::string converted(std::u32string text, const char* encoding) {
  std::string bytes(4 * text.size(), '\0');
  char* from = reinterpret_cast<char*>(text.data());
  char* to = bytes.data();
  std::size_t from_left = bytes.size();
  std::size_t to_left = bytes.size();
  iconv_t converter = iconv_open(encoding, "UTF-32LE");
  EXPECT_EQ(iconv(converter, &from, &from_left, &to, &to_left), 0) << encoding;
  iconv_close(converter);
  return bytes.substr(0, bytes.size() - to_left);
}

// Gives a few bytes at a time, as a pipe may.
class Trickle final : public ByteSource {
 public:
  Trickle(std::string_view bytes, int seed) : source_(memory_source(bytes)), random_(seed) {}
  std::size_t read(std::span<char> buffer) override {
    return source_->read(buffer.first(std::min<std::size_t>(buffer.size(), 1 + random_() % 5)));
  }
  std::int64_t position() const override { return source_->position(); }

 private:
  std::unique_ptr<ByteSource> source_;
  std::mt19937 random_;
};

TEST(Text, EveryEncodingAndLineEndGivesTheSameTextInAnyPieces) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    const std::u32string line_end = std::array{U"\n", U"\r\n", U"\r"}[round % 3];
    std::u32string clean;
    std::u32string saved = U"\uFEFF";
    for (int i = 0; i < 40; ++i) {
      const char32_t code = 14 + random() % std::array{0x70, 0x900, 0x10FFF0}[random() % 3];
      if (code >= 0xD800 && code <= 0xDFFF) continue;
      const bool ends_line = random() % 5 == 0;
      clean += ends_line ? U'\n' : code;
      saved += ends_line ? line_end : std::u32string(1, code);
    }
    for (const char* encoding : {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"}) {
      const std::string bytes = converted(saved, encoding);
      std::string text;
      for (TextReader reader(std::make_unique<Trickle>(bytes, round), "a.txt"); reader.read(text);) continue;
      EXPECT_EQ(text, converted(clean, "UTF-8")) << encoding;
    }
  }
}

TEST(Text, Utf16NeedsNoMark) {
  for (const char* encoding : {"UTF-16LE", "UTF-16BE"}) {
    EXPECT_EQ(decode_text(converted(U"first é", encoding), "a.txt"), "first é");
  }
}

TEST(Text, TheShortestFilesAreRead) {
  for (const char* encoding : {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"}) {
    EXPECT_EQ(decode_text(converted(U"\uFEFF", encoding), "a.txt"), "") << encoding;
    EXPECT_EQ(decode_text(converted(U"\uFEFFa", encoding), "a.txt"), "a") << encoding;
  }
  for (const char* text : {"", "a", "ab", "é", "abc"}) EXPECT_EQ(decode_text(text, "a.txt"), text);
}

TEST(Text, CharactersAndLineEndsMayStraddleTheBuffers) {
  std::u32string saved = U"\uFEFF";
  std::string clean;
  for (int i = 0; i < 40'000; ++i) {
    saved += U"\U0001F600é\r\nx";
    clean += "\U0001F600é\nx";
  }
  for (const char* encoding : {"UTF-8", "UTF-16LE"})
    EXPECT_TRUE(decode_text(converted(saved, encoding), "a.txt") == clean) << encoding;
}

TEST(Text, WhatIsNotTextIsNamedWithItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"one\r\ncaf\xE9 au lait", "a.txt:2: byte 0xE9 is not valid UTF-8"},
      {"\xC0\x80", "a.txt:1: byte 0xC0"},
      {"\xED\xA0\x80", "a.txt:1: byte 0xED"},
      {"\n\n\xE2\x82", "a.txt:3: the file ends inside a UTF-8 character"},
      {"\xFF\xFE\x00\xD8x\0"s, "a.txt:1: 0xD800 is not valid UTF-16"},
      {"\xFF\xFE\0\0\0\xD8\0\0"s, "a.txt:1: 0xD800 is not valid UTF-32"},
      {"\xFF\xFE"
       "a\0b"s,
       "a.txt:1: the file ends inside a UTF-16 character"},
      {"one\0"s, "a.txt:1: a zero byte"},
      {"one\ntwo\0three"s, "a.txt:2: a zero byte"},
      {"\x1F\x8B\x08", "a.txt: this is a gzip file"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(test::input_error_of([&] { decode_text(bad.first, "a.txt"); }), HasSubstr(bad.second));
  }
}

TEST(Text, AMissingFileOrAFolderIsNamed) {
  const test::TempFolder folder;
  EXPECT_THAT(test::input_error_of([&] { read_text(folder.path() / "no.txt", 9); }),
              HasSubstr("no.txt: No such file"));
  EXPECT_THAT(test::input_error_of([&] { read_text(folder.path(), 9); }), HasSubstr("this is a folder"));
}

}  // namespace
}  // namespace quaver
