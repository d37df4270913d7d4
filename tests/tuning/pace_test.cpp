#include "engine/training/pace.h"

#include <gtest/gtest.h>

#include "engine/config/config_file.h"
#include "layers/models/device_batch.h"

namespace quaver {
namespace {

// A weight costs two operations a token in each of the three GEMMs. Attention takes six products of that kind
// for each key.
TEST(Pace, CountsAModelsOwnOperationsWhateverItRecomputes) {
  const std::string yaml =
      "model: {layers: 2, hidden: 64, heads: 2, ffn: 128, mask: none}\ndata: {sequence: 32}";
  const double weights = 2 * (4 * 64 * 64 + 2 * 64 * 128) + 256 * 64;
  const double expected = 6 * weights + 2 * 12 * 32 * 64;
  const BatchLayout layout{.sequence = 32};
  for (const char* setting :
       {"train.recompute=none", "train.recompute=full", "fp8.enabled=false", "parallel.tensor=2"})
    EXPECT_EQ(flops_per_token(parse_config(yaml, "run.yaml", {setting}), layout, blank_batch(layout, 1)),
              expected)
        << setting;
}

// Examples of 8 tokens, of which 4 are targets. A causal query sees half of its example.
TEST(Pace, CountsOnlyTheRealTokensAndTargetsOfExamples) {
  const BatchLayout layout{.sequence = 32, .ragged = true};
  Batch batch = blank_batch(layout, 16);
  for (int64_t sample = 0; sample < 16; ++sample) std::fill_n(&batch.targets[sample * 32 + 4], 4, 1);
  batch.padding = 16 * 24;
  const Config config = parse_config(
      "model: {layers: 2, hidden: 64, heads: 2, ffn: 128}\ndata: {sequence: 32}", "run.yaml", {});
  const double weights = 2 * (4 * 64 * 64 + 2 * 64 * 128) + 128 * 64;
  EXPECT_EQ(flops_per_token(config, layout, batch), 6 * weights + 2 * 12 * 4 * 64);
}

TEST(Pace, GivesTheShareOfAKnownCardsPeak) {
  EXPECT_EQ(dense_peak("NVIDIA H100 80GB HBM3", true), 1979e12);
  EXPECT_LT(dense_peak("NVIDIA H100 PCIe", false), dense_peak("NVIDIA H200", false));
  EXPECT_EQ(dense_peak("the CPU", true), std::nullopt);
  StepMetrics metrics{.totals = StepMetrics::Totals{}};
  Pace(100, 1e6).time_step(1, 1000, metrics);
  EXPECT_FLOAT_EQ(metrics.mfu.value_or(0), metrics.tokens_per_s / 1e6F);
  EXPECT_GT(metrics.totals->elapsed_s, 100);
}

}  // namespace
}  // namespace quaver
