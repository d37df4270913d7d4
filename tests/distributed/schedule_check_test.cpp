#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <random>

#include "distributed/connections.h"
#include "engine/config/config_file.h"
#include "engine/training/rank_schedules.h"

namespace quaver::test {
namespace {

using Schedules = std::vector<std::shared_ptr<const CallSchedule>>;

// The model is wide enough to have rows for 512 ranks.
Schedules schedules_of(int ranks, const std::vector<std::string>& settings) {
  const Config config = parse_config(
      fmt::format(
          "{{model: {{family: llama, layers: 2, hidden: 1024, heads: 8, ffn: 1536}}, data.sequence: 16, "
          "train.batch: {}, parallel.bucket: 4194304}}",
          3 * ranks),
      "run.yaml", settings);
  return record_schedules(config, {.sequence = 16}, 1, {}, ranks);
}

CallSchedule& own_copy(Schedules& schedules, int rank) {
  const auto copy = std::make_shared<CallSchedule>(*schedules[rank]);
  schedules[rank] = copy;
  return *copy;
}

void expect_agreement(int ranks, int zero, int tensor, const char* level) {
  const std::vector<std::string> settings = {fmt::format("parallel.zero={}", zero),
                                             fmt::format("parallel.tensor={}", tensor),
                                             fmt::format("optimizer.level={}", level)};
  const Schedules schedules = schedules_of(ranks, settings);
  EXPECT_GT(schedules.back()->size(), 4);
  EXPECT_EQ(find_mismatch(schedules), std::nullopt)
      << fmt::format("{} on {}", fmt::join(settings, " "), ranks);
}

TEST(ScheduleCheck, PassesAtEveryZeroLevelAndSplit) {
  for (int zero = 0; zero < 4; ++zero) {
    for (const char* level : {"O0", "O2"}) {
      for (const int ranks : {2, 3, 8}) expect_agreement(ranks, zero, 1, level);
      for (const int ranks : {2, 8}) expect_agreement(ranks, zero, 2, level);
    }
    expect_agreement(64, zero, 1, zero % 2 == 0 ? "O0" : "O2");
    expect_agreement(64, zero, 4, zero % 2 == 0 ? "O2" : "O0");
  }
}

TEST(ScheduleCheck, PassesOn512Ranks) {
  expect_agreement(512, 1, 1, "O2");
  expect_agreement(512, 3, 4, "O0");
}

TEST(ScheduleCheck, PassesWithMuonAdaptersAndEachRecipe) {
  for (const char* setting :
       {"optimizer.kind=muon", "lora.rank=16", "fp8.recipe=current", "fp8.recipe=blockwise",
        "fp8.calibrate_steps=2", "train.recompute=full", "parallel.overlap=false"}) {
    EXPECT_EQ(find_mismatch(schedules_of(16, {setting, "parallel.zero=3", "parallel.tensor=2"})),
              std::nullopt)
        << setting;
  }
}

TEST(ScheduleCheck, NamesTheRankAndTheOpOfAPlantedMismatch) {
  const Schedules sound = schedules_of(16, {"parallel.zero=3", "parallel.tensor=4"});
  const std::vector<std::function<void(ScheduledOp&)>> plants = {
      [](ScheduledOp& op) { op.calls.back().count += 1; },
      [](ScheduledOp& op) { op.calls.back().dtype = DType::i32; },
      [](ScheduledOp& op) {
        using enum Collective::Kind;
        op.calls[0].kind = op.calls[0].kind == all_gather ? all_reduce : all_gather;
      },
      [](ScheduledOp& op) { op.calls.push_back(op.calls.back()); },
      [](ScheduledOp& op) { op.in_graph = !op.in_graph; },
      [](ScheduledOp& op) { op.communicator = 99; }};
  std::mt19937 random(1);
  for (std::size_t trial = 0; trial < 10 * plants.size(); ++trial) {
    Schedules schedules = sound;
    const auto rank = static_cast<int>(random() % 16);
    CallSchedule& schedule = own_copy(schedules, rank);
    std::size_t op = 0;
    while (schedule[op].calls.empty()) op = random() % schedule.size();
    plants[trial % plants.size()](schedule[op]);
    EXPECT_THAT(find_mismatch(schedules).value_or(""),
                testing::HasSubstr(fmt::format("rank {}'s op {},", rank, op + 1)));
  }
  Schedules schedules = sound;
  own_copy(schedules, 5).pop_back();
  EXPECT_THAT(find_mismatch(schedules).value_or(""), testing::StartsWith("rank 5 ends after op"));
}

ScheduledOp op_on(int communicator, int size, int stride, Collective::Kind kind, int64_t count = 8,
                  int peer = 0) {
  return {communicator,     size,  stride,
          Payload::weights, false, {{kind, DType::bf16, Reduction::sum, peer, count}}};
}

std::string mismatch_of(const std::vector<CallSchedule>& by_rank) {
  Schedules schedules;
  for (const CallSchedule& schedule : by_rank) schedules.push_back(std::make_shared<CallSchedule>(schedule));
  return find_mismatch(schedules).value_or("");
}

TEST(ScheduleCheck, BlamesTheRankThatDiffersFromMost) {
  const CallSchedule usual = {op_on(0, 3, 1, Collective::Kind::all_gather)};
  EXPECT_EQ(mismatch_of({{op_on(0, 3, 1, Collective::Kind::all_gather, 9)}, usual, usual}),
            "rank 0's op 1, for the weights on communicator 0 (3 ranks from rank 0, 1 apart), has an "
            "all-gather of 9 bf16, but "
            "rank 1's op 1, for the weights on communicator 0 (3 ranks from rank 0, 1 apart), has an "
            "all-gather of 8 bf16");
}

// Each of the four groups of a 2 x 2 grid agrees within itself.
TEST(ScheduleCheck, FindsACycleAcrossGroups) {
  const ScheduledOp row = op_on(0, 2, 1, Collective::Kind::all_reduce);
  const ScheduledOp column = op_on(1, 2, 2, Collective::Kind::all_reduce);
  EXPECT_EQ(mismatch_of({{row, column}, {row, column}, {row, column}, {row, column}}), "");
  EXPECT_THAT(
      mismatch_of({{row, column}, {column, row}, {column, row}, {row, column}}),
      testing::MatchesRegex(
          "ranks wait in a cycle: rank 0's op 1.* for rank 1; .* for rank 3; .* for rank 2; .* for rank 0"));
}

TEST(ScheduleCheck, FindsTwoCommunicatorsOfOneGroupInOppositeOrders) {
  const ScheduledOp one = op_on(0, 2, 1, Collective::Kind::all_reduce);
  const ScheduledOp other = op_on(1, 2, 1, Collective::Kind::all_reduce);
  EXPECT_THAT(mismatch_of({{one, other}, {other, one}}), testing::StartsWith("ranks wait in a cycle"));
}

TEST(ScheduleCheck, MatchesSendsWithReceives) {
  using enum Collective::Kind;
  const auto pair = [](Collective::Kind kind, int peer, int64_t count = 8) {
    return op_on(0, 3, 1, kind, count, peer);
  };
  const auto both = [&](int peer) {
    ScheduledOp op = pair(send, peer);
    op.calls.push_back(pair(receive, peer).calls[0]);
    return op;
  };
  EXPECT_EQ(mismatch_of({{both(2)}, {}, {both(0)}}), "");
  EXPECT_THAT(mismatch_of({{pair(send, 2), pair(receive, 2)}, {}, {pair(send, 0), pair(receive, 0)}}),
              testing::StartsWith("ranks wait in a cycle"));
  EXPECT_THAT(
      mismatch_of({{pair(send, 2)}, {}, {pair(receive, 0, 9)}}),
      testing::MatchesRegex(
          "rank 2's op 1.* receive of 9 bf16 from rank 0, but rank 0's op 1.* send of 8 bf16 to rank 2"));
  EXPECT_THAT(mismatch_of({{pair(send, 1)}, {}, {}}),
              testing::StartsWith("rank 1 ends after op 0, but rank 0's op 1"));
}

TEST(NcclMemory, IsPlannedByCommunicatorAndKindOfCall) {
  using enum Collective::Kind;
  CallSchedule schedule = {{0, 8, 1}, {1, 8, 8}};
  EXPECT_EQ(planned_nccl_bytes(schedule), 1'000'000'000);
  schedule.insert(schedule.end(), {op_on(1, 8, 8, all_gather), op_on(1, 8, 8, all_reduce)});
  EXPECT_EQ(planned_nccl_bytes(schedule), 2'100'000'000);
  schedule.push_back(op_on(0, 8, 1, all_to_all));
  EXPECT_EQ(planned_nccl_bytes(schedule), 5'400'000'000);
}

}  // namespace
}  // namespace quaver::test
