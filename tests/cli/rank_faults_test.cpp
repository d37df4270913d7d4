// What goes wrong on one rank of two, and what the other then does.
#include <fmt/format.h>

#include <csignal>

#include "engine/storage/tensor_files.h"
#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;

class RankFaults : public Ranks {
 protected:
  // Each rank leaves its process id in pid-RANK, and its exit status in status-RANK. The launcher sees
  // no failure, so it ends no rank itself.
  static Words unsupervised(const Words& words) {
    constexpr const char* kScript = R"(
      sh -c 'echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec "$@"' sh "$@"
      echo $? > status-$OMPI_COMM_WORLD_RANK
      until [ -s status-0 ] && [ -s status-1 ]; do sleep 0.01; done)";
    return mpirun(2) + Words{"--mca", "orte_allowed_exit_without_sync", "1", "sh", "-c", kScript, "sh"} +
           words;
  }
  int status_of(int rank) const { return std::stoi(read_file(at(fmt::format("status-{}", rank)))); }

  // Signals one rank of a run that has taken a new step, and waits for both.
  Outcome signal_one(int rank, int signal, const Words& settings) const {
    for (const char* name : {"status-0", "status-1"}) std::filesystem::remove(at(name));
    const int64_t reached = last_recorded_step("run");
    Process job(unsupervised(training("run", settings + Words{kEndless})), folder.path());
    job.wait_until([&] { return last_recorded_step("run") > reached; });
    signal_rank(rank, signal);
    return job.wait();
  }
};

TEST_F(RankFaults, SigtermOrSigintToOneSavesAndStopsBoth) {
  for (const auto& [rank, signal] : {std::pair{1, SIGTERM}, {0, SIGINT}}) {
    const Outcome outcome = signal_one(rank, signal, {"train.checkpoint_every=0", "train.keep=1"});
    EXPECT_EQ(status_of(0), 0) << outcome.err;
    EXPECT_EQ(status_of(1), 0) << outcome.err;
    EXPECT_THAT(entries("run/checkpoints"), ElementsAre(fmt::format("step-{}", last_recorded_step("run"))));
  }
}

TEST_F(RankFaults, IfOneIsKilledTheOtherSaysWhatItWaitedFor) {
  const Outcome outcome = signal_one(1, SIGKILL, {"run.timeout_s=2"});
  EXPECT_EQ(status_of(0), 1);
  EXPECT_THAT(outcome.err, testing::HasSubstr("waited 2 s for the "));
  EXPECT_THAT(outcome.err, testing::HasSubstr("rank 1 is dead"));
}

TEST_F(RankFaults, AFrozenRankIsNamed) {
  const Words settings = {kEndless, "run.timeout_s=3", "train.batch=3", "train.micro_batch=1"};
  Process job(traceable(training("run", settings), 3), folder.path());
  job.wait_until([&] { return last_recorded_step("run") > 0; });
  signal_rank(2, SIGSTOP);
  const Outcome outcome = job.wait();
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::HasSubstr(": rank 2 is dead, frozen"));
  train("run", settings + Words{"train.stop_at=1"});
  EXPECT_FALSE(std::filesystem::exists(at("run/.waiting")));
}

TEST_F(RankFaults, AStreakOfSkippedStepsEndsBothWithStatusOne) {
  const Outcome outcome =
      execute(unsupervised(training("run", {"optimizer.lr=1e30", "train.max_skipped_in_a_row=3"})));
  EXPECT_EQ(status_of(0), 1) << outcome.err;
  EXPECT_EQ(status_of(1), 1) << outcome.err;
  EXPECT_THAT(outcome.err, testing::HasSubstr("3 steps in a row"));
}

// The line end after an answer is a target too. After one step a first moment is a tenth of the gradient.
TEST_F(RankFaults, SamplesOf10And100TargetsGiveTheGradientOfOneBatch) {
  const auto example = [](char letter, int targets) {
    return fmt::format("{{\"prompt\": \"?\", \"completion\": \"{}\"}}\n", std::string(targets - 1, letter));
  };
  folder.write("uneven.jsonl", example('a', 10) + example('b', 100));
  const Words settings = {
      "data.train=uneven.jsonl", "data.validation_fraction=0", "data.sequence=100",    "train.batch=2",
      "train.steps=1",           "optimizer.clip=0",           "precision.dtype=fp32", "fp8.enabled=false"};
  train("one", settings);
  train_on(2, "two", settings);
  const auto moment = [&](const std::string& run) {
    const TensorFiles files(open_checkpoint(at(run + "/checkpoints/step-1")), "optimizer.safetensors");
    return files.tensor("layers.0.mlp.up.weight.first_moment").read_floats({.rows = 64, .cols = 32});
  };
  const float largest = std::ranges::max(moment("one"));
  ASSERT_GT(largest, 0);
  EXPECT_THAT(moment("two"), testing::Pointwise(testing::FloatNear(1e-4F * largest), moment("one")));
  EXPECT_NEAR(metrics("two")[0]["loss"].get<double>(), metrics("one")[0]["loss"].get<double>(), 1e-5);
}

}  // namespace
}  // namespace quaver::test
