// QUAVER_AS_GPU holds the CPU to a card's rules, and Slurm's variable stands for a GPU that cannot be used.
#include "tests/cli/workspace.h"

namespace quaver::test {
namespace {

class OtherCards : public Workspace {
 protected:
  static Words as(const std::string& gpu, const Words& words) {
    return Words{"env", "QUAVER_AS_GPU=" + gpu} + words;
  }
  static Words in_gpu_job(const Words& words) { return Words{"env", "SLURM_GPUS_ON_NODE=1"} + words; }
  static Words outside_slurm(const Words& words) { return Words{"env", "-u", "SLURM_GPUS_ON_NODE"} + words; }
};

// At O3 the weights and moments themselves are stored in FP8.
TEST_F(OtherCards, ACheckpointMovesToACardWithoutFp8AndBack) {
  for (const std::string level : {"O0", "O3"}) {
    SCOPED_TRACE(level);
    const Words settings = {"optimizer.level=" + level, "train.steps=12"};
    const auto until = [&](int step) { return settings + Words{"train.stop_at=" + std::to_string(step)}; };
    result_of(as("h100", training(level, until(4))));
    const Outcome moved = execute(as("a100", training(level, until(8))));
    EXPECT_EQ(moved.status, 0) << moved.err;
    EXPECT_THAT(moved.err, testing::HasSubstr("has no FP8, so fp8.enabled acts as false"));
    EXPECT_THAT(read_file(at(level) / "config.yaml"), testing::HasSubstr("enabled: false"));
    const double loss = result_of(as("rtx4090", training(level, settings)))["val_loss"].get<double>();

    // The same as a run in which FP8 is turned off and on by hand, and close to one that never moved.
    train(level + "-by-hand", until(4));
    train(level + "-by-hand", until(8) + Words{"fp8.enabled=false"});
    train(level + "-by-hand", settings);
    expect_same_run(level, level + "-by-hand", 12);
    EXPECT_NEAR(loss, train(level + "-still", settings)["val_loss"].get<double>(), 0.05);
  }
}

TEST_F(OtherCards, PlanShowsWhatACardLacks) {
  const Json plan = result_of(command("plan", {}) + Words{"--gpu", "a100"});
  EXPECT_EQ(plan["device"], "an 80 GB A100");
  EXPECT_EQ(plan["fp8"], false);
  EXPECT_EQ(plan["slow_paths"][0]["because"], "the card has no FP8");
  EXPECT_EQ(result_of(command("plan", {}) + Words{"--gpu", "rtx4090"})["fp8"], true);
  expect_failure(execute(command("plan", {}) + Words{"--gpu", "t4"}), 2, {"--gpu is \"t4\"", "h100, h200"});
}

TEST_F(OtherCards, RefuseWhatTheyCannotRunBeforeTheFirstStep) {
  expect_failure(execute(as("l40s", training("run", {"fp8.recipe=blockwise"}))), 2,
                 {"use fp8.recipe=current"});
  EXPECT_THAT(metrics("run"), testing::IsEmpty());
  expect_failure(execute(as("a100", {quaver_path(), "smoke"})), 2, {"has no FP8", "quaver doctor"});
}

TEST_F(OtherCards, AGpuThatCannotBeUsedNeverGivesWayToTheCpuUnasked) {
  expect_failure(execute(in_gpu_job(training("run", {"run.device=auto"}))), 2,
                 {"Slurm gave this job GPUs", "quaver doctor", "run.device=cpu"});
  EXPECT_THAT(metrics("run"), testing::IsEmpty());
  EXPECT_EQ(result_of(in_gpu_job(training("run", {"run.device=cpu", "train.steps=1"})))["step"], 1);
}

TEST_F(OtherCards, DoctorFailsOnlyWhereAGpuIsExpected) {
  const Json report = result_of(outside_slurm({quaver_path(), "doctor", "--json"}));
  EXPECT_EQ(report["gpus"], Json::array());
  EXPECT_EQ(report["probes"], Json::array());
  EXPECT_EQ(report["problems"], Json::array());
  EXPECT_THAT(report["notes"][0].get<std::string>(), testing::HasSubstr("runs will take the CPU"));

  const Outcome outcome = execute(in_gpu_job({quaver_path(), "doctor"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, testing::AllOf(testing::HasSubstr("cuDNN"),
                                          testing::HasSubstr("problem: Slurm gave this job GPUs")));
}

}  // namespace
}  // namespace quaver::test
