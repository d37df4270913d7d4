#include "engine/tokenizers/stages.h"

#include <gmock/gmock.h>

#include <map>

#include "engine/tokenizers/unicode.h"
#include "tests/support/support.h"
#include "tests/tokenizers/samples.h"

namespace quaver::test {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

JsonValue stage(const std::string& json) { return JsonValue::parse(json, "stage"); }

std::string normalized(const std::string& json, std::string_view text) {
  return tokenizers::read_normalizer(stage(json))(text);
}

// The words, each followed by a bar.
std::string words(const std::string& json, std::string_view text, bool starts_text = true) {
  std::string joined;
  tokenizers::read_pre_tokenizer(stage(json))(
      text, starts_text, [&](std::string_view word, bool) { joined.append(word) += '|'; });
  return joined;
}

// A double array in which each node has a block of 256 units to itself.
struct Charsmap {
  explicit Charsmap(const std::map<std::string, std::string>& rules) {
    for (const auto& [key, replacement] : rules) {
      std::size_t node = 0;
      for (const char symbol : key) {
        const auto byte = static_cast<unsigned char>(symbol);
        node = children(node) ^ byte;
        units[node] |= byte;
      }
      const std::size_t value = children(node);
      units[node] |= 0x100;
      units[value] = 1U << 31 | replacements.size();
      replacements += replacement + '\0';
    }
  }

  std::size_t children(std::size_t node) {
    if (units[node] >> 10 == 0) {
      units[node] |= (node ^ units.size()) << 10;
      units.resize(units.size() + 256);
    }
    return node ^ (units[node] >> 10);
  }

  std::string json(std::uint32_t extra_trie_bytes = 0) const {
    const std::uint32_t size = 4 * units.size() + extra_trie_bytes;
    std::string bytes(reinterpret_cast<const char*>(&size), 4);
    bytes.append(reinterpret_cast<const char*>(units.data()), 4 * units.size()) += replacements;
    std::string base64;
    for (std::size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
      const int pair =
          static_cast<unsigned char>(bytes[bit / 8]) << 8 | static_cast<unsigned char>(bytes[bit / 8 + 1]);
      base64 +=
          "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[pair >> (10 - bit % 8) & 63];
    }
    return R"({"type": "Precompiled", "precompiled_charsmap": ")" + base64 + "\"}";
  }

  std::vector<std::uint32_t> units = std::vector<std::uint32_t>(256);
  std::string replacements;
};

TEST(Utf8, RepairsAsTheUnicodeStandardRecommends) {
  // The example of its table 3-8, then a surrogate, an overlong form and a code point past the last.
  EXPECT_EQ(tokenizers::repaired_utf8("a\xF1\x80\x80\xE1\x80\xC2"
                                      "b\x80"
                                      "c\x80\xBF"
                                      "d"),
            "a���b�c��d");
  EXPECT_EQ(tokenizers::repaired_utf8("\xED\xA0\x80|\xC0\xAF|\xF4\x90|é😀\xF0\x9F"), "���|��|��|é😀�");
}

TEST(Normalizer, FollowsBertsFlags) {
  const std::string text = "\u00C9a\0\u200B\t中\u0130\uFFFD"s;
  EXPECT_EQ(normalized(R"({"type": "BertNormalizer"})", text), "ea  中 i");
  EXPECT_EQ(normalized(R"({"type": "BertNormalizer", "lowercase": false})", text), "\u00C9a  中 \u0130");
  EXPECT_EQ(normalized(R"({"type": "BertNormalizer", "strip_accents": false, "handle_chinese_chars": false})",
                       text),
            "\u00E9a 中i\u0307");
}

TEST(Normalizer, GivesTheNormalForms) {
  const std::string text = "\u1E9B\u0323";  // the example of Unicode Annex 15, figure 6
  EXPECT_EQ(normalized(R"({"type": "NFC"})", text), "\u1E9B\u0323");
  EXPECT_EQ(normalized(R"({"type": "NFD"})", text), "\u017F\u0323\u0307");
  EXPECT_EQ(normalized(R"({"type": "NFKC"})", text), "\u1E69");
  EXPECT_EQ(normalized(R"({"type": "NFKD"})", text), "s\u0323\u0307");
  EXPECT_EQ(normalized(R"({"type": "NFC"})", "\uAC00\u11A7"), "\uAC00\u11A7");
}

TEST(Normalizer, RunsASequenceInOrder) {
  EXPECT_EQ(normalized(R"({"type": "Sequence", "normalizers": [{"type": "NFD"}, {"type": "StripAccents"},
      {"type": "Lowercase"}, {"type": "Strip", "strip_left": true, "strip_right": false},
      {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "."},
      {"type": "Replace", "pattern": {"String": "."}, "content": "_"}, {"type": "Prepend", "prepend": ">"}]})",
                       "\u3000 Ça   va "),
            ">ca_va ");
}

TEST(Normalizer, RefusesRunawayGrowth) {
  std::string steps = R"({"type": "NFC"})";
  for (int step = 0; step < 15; ++step)
    steps += R"(, {"type": "Replace", "pattern": {"String": "a"}, "content": "aaaaaaaa"})";
  const auto sequence = [&] { return R"({"type": "Sequence", "normalizers": [)" + steps + "]}"; };
  EXPECT_THAT(input_error_of([&] { normalized(sequence(), "a"); }), HasSubstr("more than 64 times as long"));
  steps += R"(, {"type": "NFC"})";
  EXPECT_THAT(input_error_of([&] { normalized(sequence(), ""); }), HasSubstr("limit of 16 steps"));
}

TEST(Precompiled, ReplacesShortGraphemesWholeAndLongOnesByCharacter) {
  const std::string json = Charsmap({{"\t", " "}, {"e\u0301", "E"}, {"\u00AA", "a"}, {"\u200B", ""}}).json();
  EXPECT_EQ(normalized(json, "x\te\u0301e\u200B\0y"s), "x Ee\0y"s);
  EXPECT_EQ(normalized(json, "\u00AA\u0301"), "a");
  EXPECT_EQ(normalized(json, "\u00AA\u0301\u0301"), "a\u0301\u0301");
}

TEST(Precompiled, ChecksEveryOffset) {
  const Charsmap sound(std::map{std::pair{"a"s, "\u00E9"s}});
  const auto error_with = [&](std::size_t unit, std::uint32_t bits) {
    Charsmap damaged = sound;
    damaged.units[unit] = bits;
    return input_error_of([&] { normalized(damaged.json(), ""); });
  };
  EXPECT_THAT(error_with(0, 768 << 10), HasSubstr("node 0 points outside the trie of 768 nodes"));
  EXPECT_THAT(error_with(512, 1U << 31 | 3), HasSubstr("byte 3, where no replacement starts"));
  EXPECT_THAT(error_with(512, 1U << 31 | 1), HasSubstr("byte 1, where no replacement starts"));
  EXPECT_THAT(input_error_of([&] { normalized(sound.json(4), ""); }), HasSubstr("does not fit"));
}

TEST(PreTokenizer, SplitsAsGpt2) {
  const std::string gpt2 = R"({"type": "ByteLevel", "add_prefix_space": false})";
  EXPECT_EQ(words(gpt2, "It's  12,5%!\n\nI'M é "), "It|'s|Ġ|Ġ12|,|5|%!|Ċ|Ċ|I|'|M|ĠÃ©|Ġ|");
  EXPECT_EQ(words(R"({"type": "ByteLevel", "add_prefix_space": true})", "a b"), "Ġa|Ġb|");
}

TEST(PreTokenizer, SplitsAsLlama3) {
  EXPECT_EQ(words(kLlama3Splitter, "I'M (in 12345!\n\n  x \n y"), "I|'M| (|in| |123|45|!\n\n| | x| \n| y|");
  // Neither a Mongolian vowel separator nor a letter from Unicode 16 is what PCRE2 10.42 takes it for.
  EXPECT_EQ(words(kLlama3Splitter, "!\u180E! a\U000105C0b"), "!\u180E!| a\U000105C0b|");
}

TEST(PreTokenizer, TreatsDelimitersAsAsked) {
  const auto split = [](const std::string& behavior, const std::string& invert = "false") {
    return words(R"({"type": "Split", "pattern": {"String": "-"}, "invert": )" + invert +
                     R"(, "behavior": ")" + behavior + "\"}",
                 "-a-b--c");
  };
  EXPECT_EQ(split("Removed"), "a|b|c|");
  EXPECT_EQ(split("Removed", "true"), "-|-|-|-|");
  EXPECT_EQ(split("Isolated"), "-|a|-|b|-|-|c|");
  EXPECT_EQ(split("Contiguous"), "-|a|-|b|--|c|");
  EXPECT_EQ(split("MergedWithPrevious"), "-|a-|b-|-|c|");
  EXPECT_EQ(split("MergedWithNext"), "-a|-b|-|-c|");
  EXPECT_EQ(words(R"json({"type": "Split", "pattern": {"Regex": "(?=é)"}})json", "aébéé"), "a|éb|é|é|");
}

TEST(PreTokenizer, SplitsByCharacterClass) {
  const std::string text = "a_b, 12½$ ¿c";
  EXPECT_EQ(words(R"({"type": "BertPreTokenizer"})", text), "a|_|b|,|12½|$|¿|c|");
  EXPECT_EQ(words(R"({"type": "Digits", "individual_digits": true})", text), "a_b, |1|2|½|$ ¿c|");
  EXPECT_EQ(words(R"({"type": "Digits", "individual_digits": false})", text), "a_b, |12½|$ ¿c|");
  EXPECT_EQ(words(R"({"type": "Whitespace"})", text), "a_b|,|12|½$|¿|c|");
  EXPECT_EQ(words(R"({"type": "CharDelimiterSplit", "delimiter": "½"})", text), "a_b, 12|$ ¿c|");
}

TEST(PreTokenizer, MarksSpaces) {
  EXPECT_EQ(words(R"({"type": "Metaspace", "replacement": "▁"})", "a  b", false), "▁a|▁|▁b|");
  const std::string first =
      R"({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false})";
  EXPECT_EQ(words(first, "a b"), "▁a▁b|");
  EXPECT_EQ(words(first, "a b", false), "a▁b|");
}

TEST(PreTokenizer, RefusesPatternsThatItWouldMisread) {
  const auto error_of = [](const std::string& regex) {
    return input_error_of([&] { words(R"({"type": "Split", "pattern": {"Regex": ")" + regex + "\"}}", ""); });
  };
  EXPECT_THAT(error_of("(a"), HasSubstr("stage: pattern: bad regular expression"));
  EXPECT_THAT(error_of("[a-z&&[^b]]"), HasSubstr("intersected character classes"));
}

}  // namespace
}  // namespace quaver::test
