#include "layers/models/positions.h"

#include <gmock/gmock.h>

#include <cmath>

namespace quaver::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;
using Doubles = std::vector<double>;

TEST(RelativeBuckets, AreT5s) {
  const auto buckets = [](bool bidirectional) {
    std::vector<int32_t> found;
    for (const int64_t distance : {0, -1, 1, -8, 8, -15, -20, -50, 50, -127, 200})
      found.push_back(relative_bucket(distance, bidirectional, 32, 128));
    return found;
  };
  EXPECT_THAT(buckets(true), ElementsAre(0, 1, 17, 8, 24, 9, 10, 13, 29, 15, 31));
  EXPECT_THAT(buckets(false), ElementsAre(0, 1, 0, 8, 0, 15, 17, 24, 0, 31, 0));
}

// The radians a position of each pair in a head of 8, checked at every position of the table.
void expect_frequencies(const RopeSpec& rope, int64_t sequence, const Doubles& frequencies) {
  const ModelSpec model{.layer = {.head_dim = 8}, .max_positions = 16};
  Doubles expected;
  for (int64_t position = 0; position < sequence; ++position) {
    for (const double step : frequencies) expected.push_back(std::cos(step * static_cast<double>(position)));
    for (const double step : frequencies) expected.push_back(std::sin(step * static_cast<double>(position)));
  }
  const std::vector<float> table = rotary_angles(model, rope, sequence);
  EXPECT_THAT(Doubles(table.begin(), table.end()), Pointwise(DoubleNear(1e-6), expected));
}

TEST(Rotary, Unscaled) {
  expect_frequencies({}, 32, {1, 0.1, 0.01, 0.001});
  expect_frequencies({.theta = 16}, 32, {1, 0.5, 0.25, 0.125});
}

TEST(Rotary, LinearScalingSlowsEveryPairAlike) {
  expect_frequencies({.scaling = RopeScaling::linear, .factor = 4}, 32, {0.25, 0.025, 0.0025, 0.00025});
}

TEST(Rotary, DynamicScalingStartsPastTheModelsLength) {
  const RopeSpec rope{.scaling = RopeScaling::dynamic, .factor = 7};
  expect_frequencies(rope, 16, {1, 0.1, 0.01, 0.001});
  // 7 * 32 / 16 - 7 + 1 is 8, so theta grows by 8^(8/6) = 16.
  expect_frequencies(rope, 32, {1, 0.05, 0.0025, 0.000125});
}

TEST(Rotary, YarnBlendsBetweenTheTwoTurnCounts) {
  // 32 turns in 2048 positions are those of pair 1.008, and one turn is that of pair 2.513. So the ramp runs
  // from pair 1 to pair 3.
  expect_frequencies(
      {.scaling = RopeScaling::yarn, .factor = 4, .original_positions = 2048, .attention_factor = 1}, 32,
      {1, 0.1, 0.00625, 0.00025});
}

TEST(Rotary, Llama3KeepsFastPairsSlowsSlowOnesAndBlendsBetween) {
  // In 128 positions the pairs make 20.4, 2.03718, 0.204 and 0.0204 turns. The second keeps a share of
  // (2.03718 - 1) / (4 - 1) = 0.345728, which gives 0.1 * (0.345728 + 0.654272 / 8).
  expect_frequencies({.scaling = RopeScaling::banded, .factor = 8, .original_positions = 128}, 32,
                     {1, 0.04275118, 0.00125, 0.000125});
}

}  // namespace
}  // namespace quaver::test
