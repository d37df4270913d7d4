#include "distributed/surroundings.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "distributed/launch.h"
#include "tests/support/on_ranks.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

// Two hosts of two ranks. Each has `cores` from `first`, which is `step` more than its neighbour's.
std::vector<Surroundings> four_ranks(int cores = 4, int step = 4) {
  std::vector<Surroundings> ranks;
  for (int rank = 0; rank < 4; ++rank) {
    ranks.push_back({.host = rank < 2 ? "a" : "b", .cores = cores, .settings = {{"cuDNN", "9.10"}}});
    for (int core = 0; core < cores; ++core) CPU_SET(rank % 2 * step + core, &ranks.back().processors);
  }
  return ranks;
}

auto is_one_warning(const std::string& start, const std::string& remedy) {
  return testing::ElementsAre(testing::AllOf(testing::StartsWith(start), testing::HasSubstr(remedy)));
}

TEST(LaunchWarnings, NameARankWithLessThanTwoCores) {
  EXPECT_THAT(launch_warnings(four_ranks(2, 2)), testing::IsEmpty());
  EXPECT_THAT(launch_warnings(four_ranks(4, 0)), testing::IsEmpty());
  EXPECT_THAT(launch_warnings(four_ranks(1, 1)),
              is_one_warning("rank 0, on a, has one core", "--bind-to none"));
  EXPECT_THAT(launch_warnings(four_ranks(3, 0)),
              is_one_warning("rank 0, on a, is one of 2 on 3 cores", "--cpus-per-task"));
}

TEST(LaunchWarnings, NameARankThatCannotSeeItsNeighboursGpus) {
  std::vector<Surroundings> ranks = four_ranks();
  ranks[2].sees_only_its_gpu = true;
  EXPECT_THAT(launch_warnings(ranks),
              is_one_warning("rank 2, on b, sees only its own GPU", "--gpus-per-node"));
  ranks.pop_back();
  EXPECT_THAT(launch_warnings(ranks), testing::IsEmpty()) << "it has no neighbours";
}

TEST(LaunchWarnings, NameALibraryThatDiffers) {
  std::vector<Surroundings> ranks = four_ranks();
  ranks[3].settings["cuDNN"] = "9.8";
  EXPECT_THAT(launch_warnings(ranks),
              testing::ElementsAre(R"(cuDNN is "9.10" for rank 0, on a, and "9.8" for rank 3, on b)"));
}

TEST(LaunchWarnings, ComeFromWhatRealRanksHave) {
  on_ranks(2, [](const World& world) {
    if (world.leads()) setenv("NCCL_TEST_SETTING", "a=b", 1);
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_THAT(
        launch_warnings(gather_surroundings(world, own_surroundings())),
        testing::ElementsAre(
            testing::StartsWith("rank 0, on " + host_name()),
            testing::MatchesRegex(
                R"(NCCL_TEST_SETTING is "a=b" for rank 0, .* not set for rank 1, .* -x NCCL_TEST_SETTING)")));
  });
}

Launch launch_with(const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  Launch launch = find_launch();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return launch;
}

TEST(Launches, AskMpiIfAnyLauncherShowsPeers) {
  EXPECT_EQ(launch_with({{"SLURM_PROCID", "0"}}).rank, std::nullopt) << "a batch script";
  EXPECT_EQ(launch_with({{"PMIX_RANK", "3"}}).rank, 3);
  EXPECT_EQ(launch_with({{"PMIX_RANK", "3"}, {"RANK", "0"}, {"WORLD_SIZE", "1"}}).rank, 3);
  EXPECT_EQ(launch_with({{"PMIX_RANK", "0"}, {"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}).rank,
            std::nullopt);
  EXPECT_EQ(launch_with({{"OMPI_COMM_WORLD_RANK", "0"},
                         {"OMPI_COMM_WORLD_SIZE", "1"},
                         {"SLURM_PROCID", "2"},
                         {"SLURM_STEP_NUM_TASKS", "4"}})
                .rank,
            std::nullopt);
  for (const char* stale : {"1", "8"}) {
    const Launch launch = launch_with(
        {{"RANK", "0"}, {"WORLD_SIZE", stale}, {"SLURM_PROCID", "2"}, {"SLURM_STEP_NUM_TASKS", "4"}});
    EXPECT_EQ(launch.rank, 2);
    EXPECT_NO_THROW(launch.require_size(4));
    EXPECT_THAT(input_error_of([&] { launch.require_size(1); }),
                testing::HasSubstr("SLURM_STEP_NUM_TASKS is 4"));
  }
}

}  // namespace
}  // namespace quaver::test
