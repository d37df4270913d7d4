#include "engine/training/pace.h"

#include <gtest/gtest.h>

#include "engine/config/config_file.h"

namespace quaver {
namespace {

// A weight costs two operations a token in each of the three GEMMs. Attention takes six products of that kind
// for each key.
TEST(Pace, CountsAModelsOwnOperationsWhateverItRecomputes) {
  const std::string yaml =
      "model: {layers: 2, hidden: 64, heads: 2, ffn: 128, mask: none}\ndata: {sequence: 32}";
  const double weights = 2 * (4 * 64 * 64 + 2 * 64 * 128) + 256 * 64;
  const double expected = 6 * weights + 2 * 12 * 32 * 64;
  for (const char* setting :
       {"train.recompute=none", "train.recompute=full", "fp8.enabled=false", "parallel.tensor=2"})
    EXPECT_EQ(flops_per_token(parse_config(yaml, "run.yaml", {setting}), {.sequence = 32}), expected)
        << setting;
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
