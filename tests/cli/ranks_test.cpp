#include "tests/cli/ranks.h"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <random>

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

struct Mode {
  std::string name;
  Words settings;
  double tolerance;
  std::vector<std::pair<int, int>> ranks_and_zeros;
};

void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.name; }

class RankModes : public Ranks, public testing::WithParamInterface<Mode> {};

TEST_P(RankModes, MatchOneRank) {
  const Words settings = short_run() + GetParam().settings;
  train("one", settings);
  for (const auto& [ranks, zero] : GetParam().ranks_and_zeros) {
    const std::string run = fmt::format("ranks-{}-zero-{}", ranks, zero);
    SCOPED_TRACE(run);
    train_on(ranks, run, settings + Words{fmt::format("parallel.zero={}", zero)});
    expect_close_runs(run, "one", GetParam().tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , RankModes,
    testing::Values(
        Mode{"gpt", in_fp32(), 1e-4, {{2, 0}, {3, 0}, {2, 1}, {4, 1}, {3, 2}, {4, 2}, {2, 3}, {3, 3}}},
        // Its samples have uneven numbers of targets.
        Mode{"bert", in_fp32() + Words{"model.family=bert"}, 1e-4, {{3, 1}, {2, 2}}},
        Mode{"t5",
             in_fp32() + Words{"model.family=t5", "model.layers=1", "train.recompute=full"},
             1e-4,
             {{4, 0}, {4, 3}}},
        Mode{"frozen", in_fp32() + Words{"model.family=llama", "model.freeze=[layers.0.*]"}, 1e-4, {{3, 3}}},
        Mode{"lora", in_fp32() + Words{"model.family=llama", "lora.rank=4"}, 1e-4, {{2, 1}, {3, 3}}},
        Mode{"muon",
             in_fp32() + Words{"model.family=qwen3", "optimizer.kind=muon", "optimizer.average_steps=3"},
             1e-4,
             {{2, 0}, {3, 1}, {2, 2}, {3, 3}}},
        Mode{"muon_fp8_from_zeros",
             {"optimizer.kind=muon", "optimizer.lr=1e-3", "model.zero_outputs=true", "fp8.calibrate_steps=4"},
             0.02,
             {{2, 1}, {2, 3}}},
        Mode{"lora_merged", {"model.family=llama", "lora.rank=4"}, 0.02, {{2, 1}, {3, 3}}},
        Mode{"fp8", {"optimizer.lr=1e-3"}, 0.02, {{2, 0}, {3, 1}, {2, 3}}},
        Mode{"current",
             {"optimizer.lr=1e-3", "fp8.recipe=current", "optimizer.level=O1"},
             0.02,
             {{2, 1}, {3, 3}}},
        Mode{"blockwise",
             {"optimizer.lr=1e-3", "fp8.recipe=blockwise", "optimizer.level=O3"},
             0.02,
             {{2, 1}, {2, 3}}},
        Mode{"one_byte",
             {"optimizer.lr=1e-3", "model.family=llama", "optimizer.level=O2", "parallel.bucket=4096"},
             0.02,
             {{3, 0}, {4, 1}, {2, 2}, {4, 3}}}),
    testing::PrintToStringParamName());

TEST_F(Ranks, ACheckpointResumesOnAnyNumberThatDividesTheBatch) {
  const Words settings = short_run() + in_fp32();
  train("whole", settings);
  train_on(2, "parts", settings + Words{"train.stop_at=2"});
  train("parts", settings + Words{"train.stop_at=4"});
  const Outcome five = execute(mpirun(5) + training("parts", settings));
  expect_failure(five, 2, {"does not divide among 5 ranks: use 1, 2, 3, 4, 6 or 12 ranks"});
  train_on(3, "parts", settings + Words{"parallel.zero=3"});
  expect_close_runs("parts", "whole", 1e-4);

  const Json alone = result_of(command("eval", settings + Words{"run.dir=parts"}));
  const Json split = result_of(mpirun(4) + command("eval", settings + Words{"run.dir=parts"}));
  EXPECT_EQ(split["tokens"].get<int>(), alone["tokens"].get<int>());
  EXPECT_NEAR(split["val_loss"].get<double>(), alone["val_loss"].get<double>(), 1e-6);
}

TEST_F(Ranks, ResumeTheCommittedCheckpointsOfEveryFormat) {
  for (const auto& [format, ranks, zero, tolerance] :
       {std::tuple{"format_1", 4, "1", 0.02}, {"format_2", 4, "3", 2e-5}, {"format_3", 2, "3", 2e-5}}) {
    SCOPED_TRACE(format);
    const fs::path fixture = source_path("tests/training/fixtures") / format;
    fs::create_directories(at(format) / "checkpoints");
    fs::copy(fixture / "step-10", at(format) / "checkpoints/step-10");
    result_of(mpirun(ranks) + Words{quaver_path(), "train", (fixture / "step-10/config.yaml").string(),
                                    "--json", "--set", fmt::format("run.dir={}", format), "--set",
                                    "data.cache=cache", "--set", "parallel.tensor=1", "--set",
                                    fmt::format("parallel.zero={}", zero)});
    EXPECT_NEAR(figures(format, "loss").at(2), std::stod(read_file(fixture / "loss_at_step_13.txt")),
                tolerance);
  }
}

TEST_F(Ranks, EachLoadsItsPartOfAModelToStartFrom) {
  train("base", {"train.steps=5"});
  ASSERT_EQ(execute({quaver_path(), "export", "base", "--out", "exported"}).status, 0);
  const Words settings = short_run() + in_fp32() + Words{"model.from=exported"};
  train("one", settings);
  train_on(3, "three", settings + Words{"parallel.zero=3"});
  expect_close_runs("three", "one", 1e-4);
}

TEST_F(Ranks, ASignalToOneRankOrTheTimeLimitStopsAllAtOneStep) {
  const Words settings = {kEndless, "train.checkpoint_every=0", "optimizer.level=O2", "parallel.zero=3"};
  EXPECT_EQ(train_on(2, "run", settings + Words{"run.time_limit_s=1e-9"})["step"].get<int>(), 1);
  Process job(traceable(training("run", settings)), folder.path());
  job.wait_until([&] { return last_recorded_step("run") > 1; });
  signal_rank(1, SIGUSR1);
  const Outcome outcome = job.wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("Received SIGUSR1"));
  EXPECT_EQ(outcome.err.find("Stopped at"), outcome.err.rfind("Stopped at")) << "only one rank logs";
  EXPECT_TRUE(fs::exists(at(fmt::format("run/checkpoints/step-{}", last_recorded_step("run")))));
  expect_exact_resume(settings);
}

TEST_F(Ranks, KillsOfEitherRankChangeNoBit) {
  const char* wanted = std::getenv("QUAVER_KILLS");
  const int kills = wanted != nullptr ? std::stoi(wanted) : 3;
  const Words settings = {kEndless, "train.checkpoint_every=1", "train.keep=1", "train.eval_every=2"};
  std::mt19937 random(1);
  for (int kill = 0; kill < kills; ++kill) {
    const int64_t reached = last_recorded_step("run");
    Process job(traceable(training("run", settings)), folder.path());
    job.wait_until([&] { return last_recorded_step("run") > reached; });
    usleep(random() % 20000);
    signal_rank(kill % 2, SIGKILL);
    ASSERT_NE(job.wait().status, 0);
  }
  expect_exact_resume(settings);
}

TEST_F(Ranks, AFrozenRankEndsTheJobAndTheOtherSaysWhatItWaitedFor) {
  Process job(traceable(training("run", {kEndless, "run.timeout_s=2"})), folder.path());
  job.wait_until([&] { return last_recorded_step("run") > 0; });
  signal_rank(1, SIGSTOP);
  expect_failure(job.wait(), 1, {"waited 2 s for the ", "run.timeout_s"});
}

TEST_F(Ranks, WhatTheyCannotDoIsRefused) {
  const auto on_two = [&](const Words& settings) {
    return execute(command("plan", settings) + Words{"--ranks", "2"});
  };
  expect_failure(on_two({"train.batch=12", "train.micro_batch=4"}), 2, {"use 1, 2, 3 or 6, or auto"});
  expect_failure(on_two({"fp8.reduce_amax=false"}), 2, {"fp8.reduce_amax must be true"});
  // This starts Open MPI, which never frees all that it allocates.
  expect_failure(execute(Words{"ASAN_OPTIONS=detect_leaks=0", "RANK=0", "WORLD_SIZE=2"} + training("run")), 2,
                 {"WORLD_SIZE is 2", "mpirun"});
}

TEST_F(Ranks, APlanProjectsMemoryAndTraffic) {
  const auto plan = [&](int ranks, const Words& settings) {
    const Words model = {"model.layers=16", "model.hidden=256", "model.ffn=1024", "train.batch=16"};
    return result_of(command("plan", model + settings) + Words{"--ranks", std::to_string(ranks)});
  };
  const auto figure = [](const Json& result, const char* group, const char* part) {
    return result[group][part].get<double>();
  };
  const Json one = plan(1, {});
  const double parameters = one["parameters"].get<double>();
  EXPECT_EQ(one["wire_bytes"].get<int>(), 0);
  const Json sharded = plan(8, {});
  EXPECT_TRUE(sharded["projection"].get<bool>());
  EXPECT_EQ(sharded["checkpoint_bytes"].get<int64_t>(), one["checkpoint_bytes"].get<int64_t>());
  EXPECT_LT(figure(sharded, "parts", "optimizer"), figure(one, "parts", "optimizer") / 7);
  EXPECT_LT(figure(plan(8, {"parallel.zero=2"}), "parts", "gradients"),
            figure(one, "parts", "gradients") / 6);
  EXPECT_LT(figure(plan(8, {"parallel.zero=3"}), "parts", "weights"), figure(one, "parts", "weights") / 6);

  // A rank sends 7/8 of the gradients: as FP32, and then as one byte each but for vectors and embeddings.
  // It sends that of a vector twice, since all ranks update it.
  constexpr double kVectors = 16 * (9 * 256 + 1024) + 2 * 256;
  EXPECT_NEAR(figure(sharded, "wire_parts", "gradients") / (parameters + kVectors), 3.5, 0.01);
  EXPECT_NEAR(figure(plan(8, {"optimizer.level=O2"}), "wire_parts", "gradients") / parameters, 0.9, 0.03);
}

// The hosts are two network namespaces with names of their own, inside a private one.
TEST_F(Ranks, TwoHostsMatchOne) {
  folder.write("hosts.sh", R"(set -e
mount -t tmpfs none /run
hostname 10.0.0.1
ip netns add far
ip link add near type veth peer name far netns far
ip address add 10.0.0.1/24 dev near
ip -n far address add 10.0.0.2/24 dev far
for link in lo near; do ip link set $link up; done
for link in lo far; do ip -n far link set $link up; done
export OMPI_MCA_plm_rsh_agent="sh $PWD/remote.sh"
exec "$@"
)");
  folder.write("remote.sh", R"(shift; exec ip netns exec far unshare --uts sh -c "hostname 10.0.0.2; $*")");
  const Words hosts = {"unshare", "--map-root-user", "--mount", "--net", "--uts", "sh", "hosts.sh"};
  const Outcome probe = execute(hosts + Words{"true"});
  if (probe.status != 0) GTEST_SKIP() << "this user cannot make network namespaces: " << probe.err;

  const Words settings = short_run() + in_fp32();
  train("one", settings);
  result_of(hosts + mpirun(3) + Words{"--host", "10.0.0.1:2,10.0.0.2:1"} +
            training("two", settings + Words{"train.stop_at=3"}));
  // One pair of ranks shares its layers within a host, and the other across both.
  result_of(hosts + mpirun(4) + Words{"--host", "10.0.0.1:3,10.0.0.2:1"} +
            training("two", settings + Words{"parallel.tensor=2"}));
  expect_close_runs("two", "one", 1e-4);
  EXPECT_THAT(entries("two/checkpoints"), ElementsAre("step-5", "step-6"));
}

}  // namespace
}  // namespace quaver::test
