#include "engine/training/scores.h"

#include <gtest/gtest.h>

namespace quaver::test {
namespace {

// Each row of `truth` is a sample, and the model is sure of its guesses.
Scores scores_of(Tuning tuning, const std::vector<std::string>& labels, int64_t samples,
                 const std::vector<int32_t>& truth, const std::vector<int32_t>& guesses) {
  const ModelSpec model{.tuning = tuning, .labels = labels};
  std::vector<float> logits;
  for (std::size_t row = 0; row < truth.size(); ++row) {
    for (int32_t id = 0; truth[row] != kNoTarget && id < std::ssize(labels); ++id)
      logits.push_back(id == guesses[row] ? 30 : 0);
  }
  Scorer scorer(model);
  scorer.add({.samples = samples, .targets = truth}, logits);
  return scorer.finish({});
}

TEST(Scores, F1OfClassesIsTheMeanOverThoseThatOccur) {
  const Scores scores =
      scores_of(Tuning::classify, {"a", "b", "c", "unused"}, 5, {0, 0, 0, 1, kNoTarget}, {0, 0, 2, 1, 3});
  EXPECT_EQ(scores.targets, 4);
  EXPECT_DOUBLE_EQ(scores.accuracy, 0.75);
  EXPECT_DOUBLE_EQ(scores.f1.value(), (0.8 + 1 + 0) / 3);
  EXPECT_NEAR(scores.loss_sum, 30, 1e-6);
}

TEST(Scores, AnEntityCountsOnlyWithItsTypeAndBothEnds) {
  enum : int32_t { kO, kBX, kIX, kIY, kSX, kEX };
  const auto f1 = [](int64_t samples, const std::vector<int32_t>& truth,
                     const std::vector<int32_t>& guesses) {
    return scores_of(Tuning::tag, {"O", "B-X", "I-X", "I-Y", "S-X", "E-X"}, samples, truth, guesses)
        .f1.value();
  };
  EXPECT_EQ(f1(1, {kBX, kNoTarget, kIX, kO}, {kIX, kO, kIX, kO}), 1);
  EXPECT_EQ(f1(1, {kBX, kIX}, {kBX, kO}), 0);
  EXPECT_EQ(f1(1, {kBX, kIX}, {kBX, kBX}), 0);
  EXPECT_EQ(f1(1, {kBX, kIY}, {kBX, kO}), 2.0 / 3);
  EXPECT_EQ(f1(2, {kBX, kIX}, {kBX, kBX}), 1);  // none spans two samples
  EXPECT_EQ(f1(1, {kBX, kEX, kSX}, {kBX, kEX, kIX}), 1);
}

}  // namespace
}  // namespace quaver::test
