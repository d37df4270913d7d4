// Ranks that do not exist: `bench --simulate-ranks` on the CPU, and `plan --ranks`.
#include <fmt/ranges.h>

#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

class Simulations : public Workspace {
 protected:
  static Words simulation(int ranks, const Words& settings = {}) {
    return command("bench", Words{"train.batch=16", "train.micro_batch=1"} + settings) +
           Words{"--steps", "1", "--simulate-ranks", std::to_string(ranks)};
  }
};

TEST_F(Simulations, CountTheTokensOfAllRanksAndSkipNoStep) {
  for (const Words& settings : std::vector<Words>{{"parallel.zero=0"},
                                                  {"optimizer.level=O2"},
                                                  {"optimizer.kind=muon"},
                                                  {"parallel.zero=2", "optimizer.level=O1"},
                                                  {"parallel.zero=3", "optimizer.level=O3"},
                                                  {"parallel.tensor=2"},
                                                  {"parallel.tensor=2", "optimizer.kind=muon"}}) {
    for (const int ranks : {4, 16}) {
      SCOPED_TRACE(fmt::format("{} on {}", fmt::join(settings, " "), ranks));
      const Json result = result_of(simulation(ranks, settings));
      EXPECT_TRUE(result["simulated"].get<bool>());
      EXPECT_EQ(result["ranks"].get<int>(), ranks);
      EXPECT_NEAR(result["tokens_per_s"].get<double>() * result["step_s"].get<double>(), 16 * 32, 1e-6);
      EXPECT_EQ(result["skipped_steps"].get<int>(), 0);
      EXPECT_TRUE(result["loss"].is_null());
    }
  }
}

TEST_F(Simulations, OfADeepSplitModelSkipNoStep) {
  const Json result = result_of(
      simulation(4, {"model.family=llama", "model.layers=120", "model.heads=4", "model.init_std=0.3",
                     "fp8.enabled=false", "parallel.tensor=4", "train.batch=1"}));
  EXPECT_EQ(result["skipped_steps"].get<int>(), 0);
}

TEST_F(Simulations, SayWhatTheyAssume) {
  const Json half =
      result_of(Words{"NCCL_MAX_CTAS=8"} + simulation(8) + Words{"--simulate-bandwidth", "0.5"});
  EXPECT_EQ(half["links"]["nvswitch_bytes_per_s"].get<double>(), 185e9);
  EXPECT_EQ(half["links"]["most_sms"].get<int>(), 8);
  const std::string text = execute({quaver_path(), "bench", "tiny.yaml", "--simulate-ranks", "2"}).out;
  EXPECT_THAT(text, testing::HasSubstr("370 GB/s"));
  EXPECT_THAT(text, testing::ContainsRegex("tokens/s +[0-9]+, simulated"));
  EXPECT_FALSE(result_of(command("bench", {}))["simulated"].get<bool>());
}

TEST_F(Simulations, RefuseWhatTheyCannotMean) {
  expect_failure(execute(simulation(5)), 2, {"does not divide among 5 ranks"});
  expect_failure(execute(simulation(1)), 2, {"--simulate-ranks", "from 2 "});
  expect_failure(execute(simulation(100'000)), 2, {"the most is 65536"});
  expect_failure(execute(Words{"RANK=0", "WORLD_SIZE=2"} + simulation(2)), 2, {"without a launcher"});
  expect_failure(execute(command("bench", {}) + Words{"--simulate-bandwidth", "0.5"}), 2,
                 {"needs --simulate-ranks"});
}

TEST_F(Simulations, APlanChecksTheScheduleAndRecommendsALayout) {
  const auto plan = [&](int ranks) {
    return result_of(command("plan", {"train.batch=1024", "parallel.zero=3"}) +
                     Words{"--ranks", std::to_string(ranks), "--gpu", "h100"});
  };
  const Json eight = plan(8);
  EXPECT_EQ(eight["schedule"]["ranks"].get<int>(), 8);
  EXPECT_GT(eight["schedule"]["ops"].get<int>(), 10);
  EXPECT_GT(eight["nccl_bytes"].get<int64_t>(), 1'000'000'000);
  EXPECT_EQ(eight["recommended"]["settings"].dump(), R"(["train.micro_batch=128","parallel.zero=1"])");
  EXPECT_TRUE(plan(1024)["schedule"].is_null());
  EXPECT_TRUE(plan(1)["recommended"].is_null());
}

}  // namespace
}  // namespace quaver::test
