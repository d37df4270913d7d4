#include "engine/training/layout_advice.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <set>

#include "engine/config/config_file.h"

namespace quaver::test {
namespace {

constexpr BatchLayout kLongSamples{.sequence = 4096};

Config wide_model(const std::vector<std::string>& settings = {}) {
  return parse_config(
      "{model: {family: llama, layers: 12, hidden: 4096, heads: 32, kv_heads: 4, ffn: 14336, vocab: 4096}, "
      "data.sequence: 4096, train.batch: 16}",
      "run.yaml", settings);
}

MemoryLimit card_of(int64_t bytes) { return {"a card", bytes, true}; }

// Each card is a byte too small for the layout before, so the advice must go on saving until nothing is left.
TEST(LayoutAdvice, FitsWhenItIsFollowedAndRaisesTheOptimizerLevelLast) {
  const World world = World::projected(0, 8);
  std::set<std::string> advised;
  MemoryLimit limit = card_of(int64_t{1} << 40);
  int64_t least_at_o0 = 0;
  while (const std::optional<Layout> layout = recommend_layout(wide_model(), kLongSamples, limit, world)) {
    SCOPED_TRACE(fmt::format("{}", fmt::join(layout->settings, " ")));
    const MemoryPlan followed =
        plan_memory(wide_model(layout->settings), kLongSamples, Purpose::train, limit, world);
    ASSERT_EQ(followed.peak_bytes(), layout->plan.peak_bytes());
    ASSERT_LE(followed.peak_bytes(), limit.bytes);
    if (advised.empty()) {
      EXPECT_THAT(layout->settings, testing::ElementsAre("train.micro_batch=2"));
    }
    if (layout->config.optimizer.level == OptimizerLevel::o0) least_at_o0 = followed.peak_bytes();
    advised.insert(layout->settings.begin(), layout->settings.end());
    limit.bytes = followed.peak_bytes() - 1;
  }
  EXPECT_THAT(advised, testing::IsSupersetOf({"parallel.zero=2", "parallel.zero=3", "parallel.tensor=2",
                                              "train.recompute=full"}));
  EXPECT_THAT(advised, testing::Contains(testing::StartsWith("optimizer.level=")));
  EXPECT_THAT(advised, testing::Not(testing::Contains("parallel.tensor=8"))) << "there are 4 key heads";
  for (const char* split : {"parallel.tensor=1", "parallel.tensor=2", "parallel.tensor=4"}) {
    const auto frugal = [&](const char* level) {
      const Config config =
          wide_model({split, level, "parallel.zero=3", "train.recompute=full", "train.micro_batch=1"});
      return plan_memory(config, kLongSamples, Purpose::train, limit, world).peak_bytes();
    };
    EXPECT_GE(frugal("optimizer.level=O0"), least_at_o0) << split;
    EXPECT_GT(frugal("optimizer.level=O3"), limit.bytes) << split;
  }
}

TEST(LayoutAdvice, KeepsTheRecomputedLayersWhileTheyAreEnough) {
  const Config config =
      wide_model({"train.recompute=selective", "train.recompute_layers=5", "train.micro_batch=1"});
  const int64_t needed = plan_memory(config, kLongSamples, Purpose::train, card_of(0)).peak_bytes();
  const auto layers_for = [&](int64_t bytes) {
    const std::optional<Layout> layout = recommend_layout(config, kLongSamples, card_of(bytes), {});
    return layout ? layout->config.train.recompute_layers.value_or(12) : -1;
  };
  EXPECT_EQ(layers_for(needed), 5);
  EXPECT_EQ(layers_for(needed - 1), 12);
}

TEST(LayoutAdvice, ForAShortageGoesAsFarAsO3AndThenGivesUp) {
  const auto explained = [](int64_t bytes) {
    const MemoryPlan plan = plan_memory(wide_model(), kLongSamples, Purpose::train, card_of(bytes));
    return explain_shortage(wide_model(), kLongSamples, Purpose::train, card_of(bytes), plan);
  };
  const Config frugal = wide_model({"optimizer.level=O3", "train.recompute=full", "train.micro_batch=1"});
  const int64_t least = plan_memory(frugal, kLongSamples, Purpose::train, card_of(0)).peak_bytes();
  EXPECT_THAT(
      explained(least),
      testing::EndsWith("--set train.micro_batch=1 --set train.recompute=full --set optimizer.level=O3"));
  EXPECT_THAT(explained(least - 1), testing::HasSubstr("does not fit, at any optimizer level"));
}

}  // namespace
}  // namespace quaver::test
