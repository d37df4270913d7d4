#include <gmock/gmock.h>

#include "engine/tokenizers/tokenizer.h"

namespace quaver {
namespace {

using testing::ElementsAre;

TEST(ByteTokenizer, GivesEachByteItsValue) {
  const auto tokenizer = load_tokenizer("bytes");
  const std::vector<std::int32_t> ids = tokenizer->encode_with_template("a\xFF[MASK]");
  EXPECT_THAT(ids, ElementsAre('a', 255, '[', 'M', 'A', 'S', 'K', ']'));
  EXPECT_EQ(tokenizer->decode(ids), "a\xFF[MASK]");
  EXPECT_EQ(tokenizer->vocab_size(), 256);
  EXPECT_EQ(tokenizer->decode(std::vector{256, -1}), "<|256|><|-1|>");
}

TEST(ByteTokenizer, AddsIdsForMasking) {
  const auto tokenizer = load_tokenizer("bytes", ByteSpecials::masking);
  EXPECT_EQ(tokenizer->vocab_size(), 260);
  EXPECT_EQ(tokenizer->special().pad, 256);
  EXPECT_EQ(tokenizer->special().mask, 259);
  EXPECT_THAT(tokenizer->encode_with_template("[a[MASK]"), ElementsAre(257, '[', 'a', 259, 258));
  EXPECT_NE(tokenizer->fingerprint(), load_tokenizer("bytes")->fingerprint());
}

TEST(ByteTokenizer, AddsIdsForSpans) {
  const auto tokenizer = load_tokenizer("bytes", ByteSpecials::spans);
  EXPECT_EQ(tokenizer->vocab_size(), 358);
  ASSERT_EQ(tokenizer->special().sentinels.size(), 100U);
  const std::vector<std::int32_t> ids = tokenizer->encode_with_template("a<extra_id_99>");
  EXPECT_THAT(ids, ElementsAre('a', tokenizer->special().sentinels.back(), 257));
  EXPECT_EQ(tokenizer->decode(ids), "a<extra_id_99></s>");
}

TEST(ByteTokenizer, NeverCutsASpecialName) {
  const auto tokenizer = load_tokenizer("bytes", ByteSpecials::masking);
  EXPECT_EQ(tokenizer->find_cut("one two [MASK] three", 9).value().end, 15U);
  EXPECT_FALSE(tokenizer->find_cut("one two [MAS", 9));
  EXPECT_EQ(load_tokenizer("bytes")->find_cut("abc", 0).value().end, 1U);
}

}  // namespace
}  // namespace quaver
