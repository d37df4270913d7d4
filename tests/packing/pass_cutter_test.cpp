#include "engine/training/pass_cutter.h"

#include <gmock/gmock.h>

#include <set>

#include "core/random.h"

namespace quaver::test {
namespace {

TEST(PassCutter, GivesEverySampleRoomInOnePass) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    uint64_t draws = 0;
    const auto up_to = [&](int64_t most) {
      return 1 + static_cast<int64_t>(random_u64(seed, 0, draws++) % most);
    };
    const BatchLayout layout{.sequence = up_to(700),
                             .target_sequence = seed % 3 == 1 ? up_to(200) : 0,
                             .predictions = seed % 3 == 2 ? up_to(80) : 0};
    const int64_t micro_batch = up_to(6);
    const PassCutter cutter(layout, micro_batch, true);
    std::vector<PassRows> samples(micro_batch * up_to(8));
    for (PassRows& sample : samples) {
      sample.tokens = up_to(layout.sequence);
      if (layout.target_sequence > 0) sample.decoder = up_to(layout.target_sequence);
      if (layout.target_sequence == 0)
        sample.head = up_to(std::min(sample.tokens, layout.targets_per_sample()));
    }
    EXPECT_LE(cutter.fewest_passes(samples), std::ssize(samples) / micro_batch);
    const int64_t passes = cutter.fewest_passes(samples) + up_to(3) - 1;
    const std::vector<PassPlan> plans = cutter.cut(samples, passes);
    ASSERT_EQ(std::ssize(plans), passes);

    int64_t next = 0;
    for (const PassPlan& plan : plans) {
      EXPECT_TRUE(plan.count == 0 || plan.first == next);
      next += plan.count;
      EXPECT_GT(plan.rows.tokens, 0);
      for (const auto kind : kRowKinds) {
        int64_t needed = 0;
        for (int64_t i = 0; i < plan.count; ++i) needed += samples.at(plan.first + i).*kind;
        const bool reads_all = kind == &PassRows::head && plan.rows.head == 0 && layout.predictions == 0;
        EXPECT_TRUE(reads_all || needed <= plan.rows.*kind);
        EXPECT_LE(plan.rows.*kind, cutter.largest().*kind);
        EXPECT_EQ(plan.rows.*kind % (micro_batch * layout.sequence < 256 ? 16 : 256), 0);
      }
      PassRows rows = plan.rows;
      for (int growth = 0; growth < 64; ++growth) rows = cutter.larger(rows);
      EXPECT_EQ(rows, cutter.largest());
    }
    EXPECT_EQ(next, std::ssize(samples));
  }
}

TEST(PassCutter, FillsPassesOfFewSizes) {
  for (const int64_t micro_batch : {8, 16, 64}) {
    const PassCutter cutter({.sequence = 2048}, micro_batch, true);
    std::set<int64_t> sizes;
    double real = 0;
    double rows = 0;
    for (uint64_t step = 0; step < 100; ++step) {
      std::vector<PassRows> samples(64);
      for (std::size_t i = 0; i < samples.size(); ++i) {
        samples[i].tokens = 40 + static_cast<int64_t>(random_u64(step, 0, i) % 900);
        samples[i].head = samples[i].tokens / 2;
        real += static_cast<double>(samples[i].tokens);
      }
      for (const PassPlan& plan : cutter.cut(samples, cutter.fewest_passes(samples))) {
        sizes.insert(plan.rows.tokens);
        rows += static_cast<double>(plan.rows.tokens);
        EXPECT_LT(plan.rows.head, plan.rows.tokens * 2 / 3);
      }
    }
    EXPECT_GT(real / rows, 0.94) << micro_batch;
    EXPECT_LE(sizes.size(), 10) << micro_batch;
  }
}

}  // namespace
}  // namespace quaver::test
