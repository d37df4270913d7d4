// What a rank holds and sends, counted on the dry device, against the tables of docs/optimizer-levels.md.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "engine/config/config_file.h"
#include "engine/training/memory_plan.h"

namespace quaver::test {
namespace {

MemoryPlan plan_of(const std::string& level, int zero, int ranks, int rank = 0) {
  const Config config = parse_config(R"(
model: {family: llama, layers: 1, hidden: 2048, heads: 16, ffn: 5632, vocab: 32003, tied: false}
data: {sequence: 32}
train: {micro_batch: 1}
)",
                                     "run.yaml",
                                     {"optimizer.level=" + level, fmt::format("parallel.zero={}", zero),
                                      fmt::format("train.batch={}", 2 * ranks)});
  return plan_memory(config, {.sequence = 32}, Purpose::train, h100_memory_limit(),
                     World::projected(rank, ranks));
}

TEST(Levels, HoldTheDocumentedBytesOnSeveralRanks) {
  for (const auto& [level, expected] : {std::pair{"O0", std::array{4, 8, 4, 2}},
                                        {"O1", {2, 8, 2, 2}},
                                        {"O2", {2, 3, 2, 2}},
                                        {"O3", {2, 3, 2, 1}}}) {
    const auto [elements, master, moments, sum, forms] = plan_of(level, 1, 2).report.held;
    ASSERT_GT(elements, 0);
    const std::array bytes = {master, moments, sum, forms};
    for (std::size_t i = 0; i < bytes.size(); ++i) EXPECT_EQ(bytes[i], expected[i] * elements) << level << i;
  }
  const ParameterReport sharded = plan_of("O3", 0, 2).report;
  EXPECT_LT(sharded.held.elements, sharded.matrix_elements) << "O3 shards the masters at any parallel.zero";
}

TEST(Levels, SendTheDocumentedBytesOfAGradient) {
  for (const int ranks : {2, 8, 64}) {
    const double hosts = std::max(ranks / 8, 1);
    const double ring = 1 - 1.0 / ranks;
    const double staged = 1.004 * (1 - hosts / ranks) + 2 * (hosts - 1) / ranks;
    for (const auto& [level, zero, expected] : {std::tuple{"O0", 0, 8 * ring},
                                                {"O0", 1, 4 * ring},
                                                {"O2", 0, staged + 1.004 * ring},
                                                {"O2", 1, staged},
                                                {"O2", 2, 2 * staged}}) {  // in two passes
      const MemoryPlan plan = plan_of(level, zero, ranks);
      EXPECT_NEAR(
          plan.sent_bytes[int(Payload::matrix_gradients)] / static_cast<double>(plan.report.matrix_elements),
          expected, 0.002 * expected)
          << level << " on " << ranks << " ranks at ZeRO " << zero;
    }
  }
}

TEST(Shards, AreEqualAndKeepShrinking) {
  const auto whole = static_cast<double>(plan_of("O0", 1, 1).optimizer_bytes);
  for (const int rank : {0, 7})
    EXPECT_NEAR(static_cast<double>(plan_of("O0", 1, 8, rank).optimizer_bytes) * 8 / whole, 1, 0.02);
  for (const int ranks : {64, 512})
    EXPECT_NEAR(static_cast<double>(plan_of("O0", 1, ranks).optimizer_bytes) * ranks / whole, 1, 0.05);
}

}  // namespace
}  // namespace quaver::test
