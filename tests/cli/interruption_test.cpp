#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <random>

#include "tests/cli/workspace.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Interruption : public Workspace {
 protected:
  // Takes "run" a few steps further, and compares it with a run that nothing disturbed.
  void expect_exact_resume(const Words& settings) const {
    const int64_t step = last_recorded_step("run") + 3;
    const Words until = settings + Words{"train.stop_at=" + std::to_string(step)};
    train("run", until);
    train("undisturbed", until);
    expect_same_run("run", "undisturbed", step);
  }

  void kill_at_random_moments(const Words& kind) const;

  // Runs a command with "run" on a private file system of that size, and leaves a copy of its files.
  Outcome on_disk_of(int64_t bytes, const Words& words) const {
    const std::string script = fmt::format(
        R"(mkdir -p run copy && mount -t tmpfs -o size={} none run && {{ "$@"; status=$?; cp -a run/. copy; exit $status; }})",
        bytes);
    Outcome outcome =
        execute(Words{"unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"} + words);
    if (fs::exists(at("copy"))) fs::rename(at("copy"), at("run"));
    return outcome;
  }

  int64_t checkpoint_bytes() const {
    return result_of(command("plan", {}))["checkpoint_bytes"].get<int64_t>();
  }
};

TEST_F(Interruption, EachSignalSavesTheLastStepAndTheSameCommandResumes) {
  const Words settings = {kEndless, "train.checkpoint_every=0"};
  int64_t step = 0;
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT, SIGHUP}) {
    Process process(Words{"env", "--default-signal=HUP"} + training("run", settings), folder.path());
    process.wait_until([&] { return last_recorded_step("run") > step; });
    process.signal(signal);
    const Outcome outcome = process.wait();
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const Json result = parse_json_object(outcome.out, "standard output");
    EXPECT_FALSE(result["finished"].get<bool>());
    step = result["step"].get<int64_t>();
    EXPECT_EQ(last_recorded_step("run"), step);
    EXPECT_TRUE(fs::exists(at("run/checkpoints/step-" + std::to_string(step))));
  }
  expect_exact_resume(settings);
}

TEST_F(Interruption, AClosedLogNeverEndsARun) {
  // The reader of the pipe is gone before the first line.
  constexpr const char* kIntoClosedPipe = R"(mkfifo log; true < log & exec 2> log; wait; exec "$@")";
  EXPECT_TRUE(
      result_of(Words{"sh", "-c", kIntoClosedPipe, "sh"} + training("piped"))["finished"].get<bool>());
  result_of(Words{"sh", "-c", R"(exec "$@" 2>&- <&-)", "sh"} + training("closed"));
  result_of(Words{"sh", "-c", R"(exec "$@" 2> /dev/full)", "sh"} + training("full"));
  expect_same_run("piped", "closed", 20);
  expect_same_run("piped", "full", 20);
}

TEST_F(Interruption, UnderNohupAHangUpIsIgnored) {
  Process process(Words{"env", "--ignore-signal=HUP"} + training("run", {kEndless}), folder.path());
  process.wait_until([&] { return last_recorded_step("run") > 0; });
  process.signal(SIGHUP);
  process.wait_until([&, step = last_recorded_step("run")] { return last_recorded_step("run") > step + 3; });
}

TEST_F(Interruption, ASignalCutsAnEvaluationShortAndTheResumeMakesUpForIt) {
  folder.write("long.txt", std::string(30000, 'a'));
  const Words settings = {"data.validation=long.txt", "train.steps=2", "train.eval_every=2",
                          "model.layers=1"};
  Process process(training("run", settings), folder.path());
  process.wait_until([&] { return last_recorded_step("run") == 2; });
  process.signal(SIGTERM);
  EXPECT_FALSE(parse_json_object(process.wait().out, "standard output")["finished"].get<bool>());
  EXPECT_THAT(figures("run", "val_loss"), testing::IsEmpty());
  EXPECT_THAT(entries("run/checkpoints"), ElementsAre("step-2"));
  EXPECT_TRUE(train("run", settings)["finished"].get<bool>());
  train("undisturbed", settings);
  expect_same_run("run", "undisturbed", 2);
  EXPECT_EQ(entries("run"), entries("undisturbed"));
}

TEST_F(Interruption, ASignalDuringTokenizingEndsTheProcessAtOnce) {
  const std::string line = std::string(1023, 'a') + '\n';
  std::string text;
  while (text.size() < 32 << 20) text += line;
  folder.write("large.txt", text);
  Process process(training("run", {"data.train=large.txt", "data.cache=tokens"}), folder.path());
  process.wait_until([&] { return fs::exists(at("tokens")); });
  process.signal(SIGTERM);
  const Outcome outcome = process.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("SIGTERM during start-up. Nothing was trained"));
  EXPECT_FALSE(parse_json_object(outcome.out, "standard output")["finished"].get<bool>());
  EXPECT_EQ(last_recorded_step("run"), 0);
}

TEST_F(Interruption, ATimeLimitSavesAndStops) {
  EXPECT_EQ(train("run", {"run.time_limit_s=1e-9"})["step"].get<int>(), 1);
  EXPECT_THAT(entries("run/checkpoints"), ElementsAre("step-1"));
  expect_exact_resume({});
}

TEST_F(Interruption, ASecondRunInTheFolderIsRefusedAndHarmsNothing) {
  Process first(training("run", {kEndless}), folder.path());
  first.wait_until([&] { return last_recorded_step("run") > 0; });
  expect_failure(execute(training("run", {kEndless})), 2, {"in use by another run"});
  first.signal(SIGTERM);
  EXPECT_EQ(first.wait().status, 0);
  expect_exact_resume({kEndless});
}

// Each step saves and only one checkpoint is kept besides the best, so most kills land in a save that has no
// fallback.
void Interruption::kill_at_random_moments(const Words& kind) const {
  const char* wanted = std::getenv("QUAVER_KILLS");
  const int kills = wanted != nullptr ? std::stoi(wanted) : 12;
  const Words settings = kind + Words{kEndless, "train.checkpoint_every=1", "train.keep=1",
                                      "train.eval_every=2", "train.keep_best=true"};
  std::mt19937 random(1);
  for (int kill = 0; kill < kills; ++kill) {
    const int64_t reached = last_recorded_step("run");
    const uint32_t moment = random() % 4;
    Process process(training("run", settings), folder.path());
    // A quarter of the kills come during start-up, and another as a save is being written.
    if (moment > 0) process.wait_until([&] { return last_recorded_step("run") > reached; });
    if (moment == 1) process.wait_until([&] { return fs::exists(at("run/checkpoints/.writing")); });
    usleep(random() % (moment == 0 ? 40000 : moment == 1 ? 1000 : 10000));
    process.signal(SIGKILL);
    const Outcome outcome = process.wait();
    ASSERT_EQ(outcome.status, 128 + SIGKILL) << outcome.err;
    ASSERT_THAT(outcome.err, Not(HasSubstr("skipping checkpoint")));
    // At most the step being saved and the one after it are taken again.
    ASSERT_GE(last_recorded_step("run"), reached - 2);
  }
  expect_exact_resume(settings);
  EXPECT_LE(entries("run/checkpoints").size(), 2);
  EXPECT_EQ(entries("run/checkpoints"), entries("undisturbed/checkpoints"));
  EXPECT_EQ(entries("run"), entries("undisturbed"));
  EXPECT_EQ(fs::read_symlink(at("run/best")), fs::read_symlink(at("undisturbed/best")));
}

TEST_F(Interruption, KillsAtRandomMomentsChangeNoBit) { kill_at_random_moments({}); }

TEST_F(Interruption, KillsOfALoraRunChangeNoBit) {
  train("base", {"train.steps=2"});
  kill_at_random_moments({"model.from=base", "lora.rank=4", "lora.dropout=0.1"});
}

TEST_F(Interruption, AWriteThatFailsMidwayKeepsTheOldCheckpoint) {
  const Words settings = {"train.keep=1"};
  train("run", settings + Words{"train.stop_at=5"});
  const Words limit = {"prlimit", "--fsize=" + std::to_string(checkpoint_bytes() / 2)};
  expect_failure(execute(limit + training("run", settings)), 1, {at("run/checkpoints/step-10: it needs ")});
  EXPECT_THAT(entries("run/checkpoints"), ElementsAre("step-5"));
  expect_exact_resume(settings);
}

class FullDisk : public Interruption {
 protected:
  void SetUp() override {
    const Outcome probe = on_disk_of(4096, {"true"});
    if (probe.status != 0) GTEST_SKIP() << "this user cannot mount a private file system: " << probe.err;
  }
};

TEST_F(FullDisk, NoRoomForOneCheckpointIsRefusedBeforeStepOne) {
  const int64_t bytes = checkpoint_bytes();
  expect_failure(on_disk_of(bytes / 2, training("run")), 1,
                 {at("run/checkpoints"), fmt::format("needs {} bytes", bytes)});
  EXPECT_EQ(last_recorded_step("run"), 0);
}

TEST_F(FullDisk, WithRoomForOneAndAHalfTheOldCheckpointSurvives) {
  const Words settings = {"train.keep=1"};
  expect_failure(on_disk_of(checkpoint_bytes() * 7 / 4, training("run", settings)), 1,
                 {"warning: the disk will fill up", at("run/checkpoints/step-10: it needs ")});
  EXPECT_THAT(entries("run/checkpoints"), ElementsAre("step-5"));
  expect_exact_resume(settings);
}

}  // namespace
}  // namespace quaver::test
