// configs/slurm/several-hosts.sbatch, with mocks of Slurm's programs.
#include <fmt/ranges.h>

#include <csignal>

#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

class SlurmScript : public Ranks {
 protected:
  // Like the real one, this srun passes SIGUSR1 on, and SIGTERM to it kills the tasks before they can save.
  SlurmScript() {
    const auto program = [this](const char* name, const std::string& text) {
      std::filesystem::permissions(folder.write(name, "#!/bin/bash\n" + text),
                                   std::filesystem::perms::owner_all);
    };
    program("srun", fmt::format(R"(while [[ $1 == --* ]]; do echo "$1" >> srun-options; shift; done
trap 'kill -USR1 $(cat pid-*)' USR1
trap 'kill -KILL $(cat pid-*)' TERM
{} sh -c 'echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec "$@"' sh "$@" &
while kill -0 $! 2> /dev/null; do wait $!; done
wait $!
)",
                                fmt::join(mpirun(2), " ")));
    program("scontrol", R"(echo "$*, with" run/checkpoints/* >> scontrol-calls)");
  }

  Words job(const Words& settings) const {
    const Words train = training("run", settings + Words{"train.checkpoint_every=0", "train.keep=1"});
    return Words{fmt::format("PATH={}:{}", folder.path().string(), std::getenv("PATH")),
                 "QUAVER=" + quaver_path(),
                 "SLURM_JOB_ID=77",
                 "SLURM_CPUS_PER_TASK=8",
                 "bash",
                 source_path("configs/slurm/several-hosts.sbatch")} +
           Words(train.begin() + 2, train.end());
  }
  std::string saved() const { return fmt::format("step-{}", last_recorded_step("run")); }
};

TEST_F(SlurmScript, SavesAndRequeuesAtTheTimeLimitAndThenFinishes) {
  Process first(job({kEndless}), folder.path());
  first.wait_until([&] { return last_recorded_step("run") > 0; });
  first.signal(SIGUSR1);
  const Outcome stopped = first.wait();
  EXPECT_EQ(stopped.status, 0) << stopped.err;
  const std::string requeued = fmt::format("requeue 77, with run/checkpoints/{}\n", saved());
  EXPECT_EQ(read_file(at("scontrol-calls")), requeued);
  EXPECT_EQ(read_file(at("srun-options")), "--mpi=pmix\n--kill-on-bad-exit\n--cpus-per-task=8\n");

  const Json second = result_of(job({fmt::format("train.steps={}", last_recorded_step("run") + 2)}));
  EXPECT_TRUE(second["finished"].get<bool>());
  EXPECT_EQ(read_file(at("scontrol-calls")), requeued);
}

TEST_F(SlurmScript, LetsTheRanksSaveWhenItIsCancelledAndDoesNotRequeue) {
  Process cancelled(job({kEndless}), folder.path());
  cancelled.wait_until([&] { return last_recorded_step("run") > 0; });
  cancelled.signal(SIGTERM);
  const int64_t step = last_recorded_step("run");
  cancelled.wait_until([&] { return last_recorded_step("run") > step + 3; });
  for (int rank = 0; rank < 2; ++rank) signal_rank(rank, SIGTERM);
  EXPECT_EQ(cancelled.wait().status, 0);
  EXPECT_THAT(entries("run/checkpoints"), testing::ElementsAre(saved()));
  EXPECT_FALSE(std::filesystem::exists(at("scontrol-calls")));
}

TEST_F(SlurmScript, EndsWithTheStatusOfAFailure) {
  expect_failure(execute(job({"train.batch=3", "train.micro_batch=1"})), 2,
                 {"does not divide among 2 ranks"});
  EXPECT_FALSE(std::filesystem::exists(at("scontrol-calls")));
}

}  // namespace
}  // namespace quaver::test
