#include <set>

#include "core/error.h"
#include "tests/data/data_fixture.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The byte tokenizer's special ids.
constexpr int32_t kPad = 256;
constexpr int32_t kCls = 257, kSep = 258, kMask = 259;
constexpr int32_t kEos = 257, kFirstSentinel = 258;

class Objective : public DataTest {
 protected:
  Objective() { folder.write("a.bin", packed<uint16_t>(counting(250))); }
};

bool counts_up(const Ids& ids) {
  return std::adjacent_find(ids.begin(), ids.end(), [](int32_t a, int32_t b) { return b != a + 1; }) ==
         ids.end();
}

// A BERT sample with its targets put back.
Ids unmasked(const Batch& batch, int64_t sample) {
  Ids tokens = row(batch.tokens, batch, sample);
  const Ids targets = without_gaps(row(batch.targets, batch, sample));
  for (std::size_t i = 0; i < targets.size(); ++i)
    tokens[row(batch.predicted, batch, sample)[i]] = targets[i];
  return tokens;
}

// A T5 sample's text, with each sentinel replaced by the span that follows it in the target.
Ids uncorrupted(const Batch& batch, int64_t sample) {
  const Ids target = without_gaps(row(batch.targets, batch, sample));
  EXPECT_EQ(target.back(), kEos);
  Ids text;
  int32_t sentinel = kFirstSentinel;
  for (const int32_t id : row(batch.tokens, batch, sample)) {
    if (id == kEos) return text;
    if (id < kPad) {
      text.push_back(id);
      continue;
    }
    EXPECT_EQ(id, sentinel++);
    for (auto next = std::find(target.begin(), target.end(), id) + 1; *next < kPad; ++next)
      text.push_back(*next);
  }
  ADD_FAILURE() << "the input has no </s>";
  return text;
}

TEST_F(Objective, BertHidesFifteenPercentOfAPairOfSegments) {
  const auto dataset =
      open("model.family: bert, data.train: a.bin, data.sequence: 43, data.validation_fraction: 0.2");
  EXPECT_FALSE(dataset->layout().padded);
  const Batch batch = dataset->training(0, 500);
  int masked = 0;
  int kept = 0;
  for (int64_t sample = 0; sample < batch.samples; ++sample) {
    Ids tokens = unmasked(batch, sample);
    ASSERT_EQ(tokens.front(), kCls);
    ASSERT_EQ(tokens.back(), kSep);
    Ids types(std::find(tokens.begin(), tokens.end(), kSep) + 1 - tokens.begin(), 0);
    types.resize(43, 1);
    ASSERT_EQ(row(batch.token_types, batch, sample), types);
    ASSERT_EQ(std::erase_if(tokens, [](int32_t id) { return id >= kPad; }), 3);
    ASSERT_TRUE(counts_up(tokens));

    const Ids targets = without_gaps(row(batch.targets, batch, sample));
    ASSERT_EQ(std::set(targets.begin(), targets.end()).size(), 6);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const int32_t shown = batch.tokens[sample * 43 + row(batch.predicted, batch, sample)[i]];
      masked += int{shown == kMask};
      kept += int{shown == targets[i]};
    }
  }
  EXPECT_NEAR(masked / 3000.0, 0.8, 0.03);
  EXPECT_NEAR(kept / 3000.0, 0.1, 0.02);
}

TEST_F(Objective, BertsLastValidationWindowPredictsOnlyNewTokens) {
  const auto dataset = open("model.family: bert, data.validation: a.bin, data.sequence: 118");
  ASSERT_EQ(dataset->validation_samples(), 3);
  EXPECT_FALSE(dataset->layout().padded);
  const Ids targets = without_gaps(dataset->validation(2, 5).targets);
  EXPECT_EQ(targets.size(), 3);
  EXPECT_THAT(targets, testing::Each(testing::Ge(230)));
}

TEST_F(Objective, BertPadsSeparateDocuments) {
  folder.write("a.jsonl", "{\"text\": \"abc\"}\n{\"text\": \"z\"}");
  const auto dataset = open(
      "model.family: bert, model.token_types: 1, data.validation: a.jsonl, data.sequence: 8, data.pack: no");
  ASSERT_TRUE(dataset->layout().padded);
  const Batch batch = dataset->validation(0, 3);
  EXPECT_THAT(batch.lengths, ElementsAre(5, 3, 8));
  EXPECT_THAT(unmasked(batch, 0), ElementsAre(kCls, 'a', 'b', 'c', kSep, kPad, kPad, kPad));
  EXPECT_THAT(without_gaps(row(batch.targets, batch, 1)), ElementsAre('z'));
}

TEST_F(Objective, T5sSpansGiveBackTheTextAndFillAnySequence) {
  for (int sequence = 5; sequence < 100; ++sequence) {
    const std::string rate = std::array{"0.15", "0.5", "0.3, data.target_sequence: 6"}[sequence % 3];
    const auto dataset = open(fmt::format(
        "model.family: t5, data.train: a.bin, data.validation: a.bin, data.sequence: {}, data.mask_rate: {}",
        sequence, rate));
    ASSERT_FALSE(dataset->layout().padded);
    std::set<int32_t> seen;
    for (const Batch& batch : {dataset->training(0, 3), all_validation(*dataset)}) {
      seen.clear();
      for (int64_t sample = 0; sample < batch.samples; ++sample) {
        ASSERT_EQ(row(batch.tokens, batch, sample).back(), kEos) << sequence;
        const Ids text = uncorrupted(batch, sample);
        ASSERT_TRUE(counts_up(text)) << sequence;
        seen.insert(text.begin(), text.end());
        Ids shifted = without_gaps(row(batch.targets, batch, sample));
        shifted.pop_back();
        shifted.insert(shifted.begin(), kPad);
        shifted.resize(dataset->layout().target_sequence, kPad);
        ASSERT_EQ(row(batch.decoder_tokens, batch, sample), shifted);
      }
    }
    EXPECT_EQ(seen.size(), 250);
  }
}

// Raffel et al. (2020) turn 568 tokens into 512 inputs and 114 targets.
TEST_F(Objective, T5HasThePapersLengths) {
  folder.write("a.txt", std::string(1000, 'x'));
  const Batch batch = open("model.family: t5, data.train: a.txt, data.sequence: 512")->training(0, 1);
  EXPECT_EQ(without_gaps(batch.targets).size(), 114);
  EXPECT_EQ(uncorrupted(batch, 0).size(), 568);
}

TEST_F(Objective, T5LearnsPairsAndCutsLongOnes) {
  folder.write("a.jsonl", R"({"source": "ab", "target": "c"}
{"source": "abcdefg", "target": "wxyz"})");
  const auto dataset =
      open("model.family: t5, data.validation: a.jsonl, data.sequence: 5, data.target_sequence: 3");
  const Batch batch = all_validation(*dataset);
  EXPECT_THAT(batch.tokens, ElementsAre('a', 'b', kEos, kPad, kPad, 'a', 'b', 'c', 'd', kEos));
  EXPECT_THAT(batch.lengths, ElementsAre(3, 5));
  EXPECT_THAT(batch.targets, ElementsAre('c', kEos, kNoTarget, 'w', 'x', 'y'));
  EXPECT_THAT(batch.decoder_tokens, ElementsAre(kPad, 'c', kPad, kPad, 'w', 'x'));
  EXPECT_THAT(log.text(), HasSubstr("cut 1 of 2 examples"));
  EXPECT_THAT(error_of("model.family: bert, data.train: a.jsonl"), HasSubstr("bert learns from plain text"));
}

TEST_F(Objective, DataMustNotUseTheSpecialIdsOfAnotherTokenizer) {
  folder.write("b.bin", packed<uint16_t>(counting(300)));
  EXPECT_THAT(error_of("model.family: bert, model.vocab: 30522, data.train: b.bin, data.sequence: 8"),
              HasSubstr("the size of data.tokenizer is 260"));
  EXPECT_THAT(error_of("model.family: t5, model.vocab: 256, data.train: a.bin"),
              HasSubstr("model.vocab is 256"));
}

}  // namespace
}  // namespace quaver::test
