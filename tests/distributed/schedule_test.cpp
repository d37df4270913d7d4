#include <gmock/gmock.h>

#include "core/error.h"
#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/learner.h"
#include "kernels/devices/devices.h"
#include "tests/training/guest_device.h"

namespace quaver::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// What one rank's step shows the dry device.
struct RankSchedule {
  std::vector<std::string> shared;           // the calls that all ranks make, and the forks and joins
  std::map<int, std::vector<int64_t>> sent;  // bytes, by peer
  std::map<int, std::vector<int64_t>> received;
  double bytes = 0;
};

RankSchedule schedule_of(const Config& config, int rank, int ranks) {
  RankSchedule schedule;
  const auto watch = [&](const Op& op) {
    if (std::holds_alternative<Fork>(op)) schedule.shared.emplace_back("fork");
    if (std::holds_alternative<Join>(op)) schedule.shared.emplace_back("join");
    const auto* group = std::get_if<Collectives>(&op);
    if (group == nullptr) return;
    schedule.bytes += group->sent_bytes();
    for (const auto& [kind, tensor, other, reduction, received, source] : group->calls) {
      if (kind == Collective::Kind::send) {
        schedule.sent[other].push_back(tensor.bytes());
      } else if (kind == Collective::Kind::receive) {
        schedule.received[other].push_back(tensor.bytes());
      } else {
        schedule.shared.push_back(
            fmt::format("{} {} {} {}", int(kind), tensor.describe(), other, int(reduction)));
      }
    }
  };
  const std::unique_ptr<Device> dry = make_dry_device();
  auto device = std::make_unique<GuestDevice>(*dry, true, watch);
  device->reserve(1 << 30);
  const std::unique_ptr<Dataset> data = random_dataset(config);
  Learner learner(config, data->layout(), Purpose::train, 1, std::move(device),
                  World::projected(rank, ranks));
  learner.train(data->training(0, 2));
  double counted = 0;
  for (const double bytes : learner.take_traffic()) counted += bytes;
  EXPECT_NEAR(schedule.bytes, counted, 1e-9 * counted) << "all that is counted is an op";
  return schedule;
}

TEST(Schedules, OfAllRanksAgreeOnTheDryDevice) {
  constexpr int kRanks = 3;
  for (const char* level : {"O0", "O3"}) {
    for (int zero = 0; zero < 4; ++zero) {
      SCOPED_TRACE(fmt::format("{} at ZeRO {}", level, zero));
      const Config config = parse_config(
          "{model: {layers: 2, hidden: 32, heads: 2}, data.sequence: 16, train.batch: 6, parallel.bucket: "
          "4096}",
          "run.yaml", {fmt::format("optimizer.level={}", level), fmt::format("parallel.zero={}", zero)});
      std::vector<RankSchedule> ranks;
      for (int rank = 0; rank < kRanks; ++rank) ranks.push_back(schedule_of(config, rank, kRanks));
      EXPECT_THAT(ranks[0].shared, testing::IsSupersetOf({"fork", "join"}));
      EXPECT_GT(ranks[0].bytes, 0);
      for (int rank = 0; rank < kRanks; ++rank) {
        EXPECT_EQ(ranks[rank].shared, ranks[0].shared);
        for (int peer = 0; peer < kRanks; ++peer)
          EXPECT_EQ(ranks[rank].sent[peer], ranks[peer].received[rank]);
      }
    }
  }
}

TEST(Collectives, ThatNoLibraryCouldRunAreRefusedOnEveryDevice) {
  using enum Collective::Kind;
  const std::unique_ptr<Device> dry = make_dry_device();
  Communicator communicator(World::projected(1, 2));
  const Tensor wide = dry->allocate(DType::bf16, 4, 8);
  const auto expect_refused = [&](const Collective& call, const std::string& cause) {
    EXPECT_THAT([&] { communicator.run(*dry, Payload::weights, {call}); },
                ThrowsMessage<Error>(HasSubstr(cause)));
  };
  expect_refused({all_reduce, wide.col_range(0, 4)}, "dense");
  expect_refused({broadcast, wide, 2}, "rank of the link");
  expect_refused({send, wide, 1}, "own peer");
  expect_refused({reduce, wide, 0}, "type");
  expect_refused({all_reduce, dry->allocate(DType::e4m3, 4, 8)}, "type");
  communicator.run(*dry, Payload::weights, {{all_reduce, wide}});
  EXPECT_EQ(communicator.take_traffic()[int(Payload::weights)], wide.bytes());
}

TEST(SideQueue, KeepsItsOpsMemoryUntilTheJoinAndTakesOnlySmallOps) {
  const std::unique_ptr<Device> dry = make_dry_device();
  dry->aside([&] { dry->zeros(DType::f32, 16, 16); });
  EXPECT_EQ(dry->arena().in_use(), 1024);
  dry->rejoin();
  EXPECT_EQ(dry->arena().in_use(), 0);

  const Tensor x = dry->allocate(DType::f32, 16, 16);
  const Gemm gemm{.a = {x}, .b = {x}, .out = dry->allocate(DType::f32, 16, 16)};
  EXPECT_THAT([&] { dry->aside([&] { dry->run(gemm); }); }, ThrowsMessage<Error>(HasSubstr("side queue")));
  EXPECT_NO_THROW(dry->run(gemm));
}

}  // namespace
}  // namespace quaver::test
