// Ranks over real NCCL. Where there is only one GPU, they share it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

#include "tests/cli/ranks.h"
#include "tests/support/gpu.h"

namespace quaver::test {
namespace {

// Whole tiles, in a split layer too, so that the fused kernels run. cuDNN's dropout mask depends on the
// split.
Words on_gpu() {
  return {"run.device=cuda",     "parallel.share_gpus=true", "model.hidden=128",
          "model.ffn=512",       "model.init_std=0.06",      "model.attention_dropout=0",
          "data.train=long.txt", "data.sequence=128",        "train.steps=4",
          "train.batch=8",       "train.eval_every=4",       "data.validation_fraction=0.01",
          "optimizer.lr=1e-3",   "parallel.bucket=65536"};
}

class GpuRanks : public Ranks {
 protected:
  void SetUp() override {
    QUAVER_NEED_GPU();
    std::string corpus;
    for (int number = 0; corpus.size() < 100000; ++number) corpus += fmt::format("{} ", number * number);
    folder.write("long.txt", corpus);
  }

  static Words seeing_gpus(const Words& words) {
    const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
    return Words{fmt::format("CUDA_VISIBLE_DEVICES={}", chosen != nullptr ? chosen : "0,1")} + words;
  }
  Json train_with(int ranks, const std::string& run, const Words& settings) const {
    return result_of(seeing_gpus((ranks > 1 ? mpirun(ranks) : Words{}) + training(run, on_gpu() + settings)));
  }
  void expect_match(const Words& settings, double tolerance,
                    const std::vector<std::pair<int, Words>>& layouts) const {
    train_with(1, "one", settings);
    for (const auto& [ranks, layout] : layouts) {
      const std::string run = fmt::format("{}-{}", ranks, fmt::join(layout, "-"));
      SCOPED_TRACE(run);
      train_with(ranks, run, settings + layout);
      expect_close_runs(run, "one", tolerance);
    }
  }
};

struct GpuMode {
  std::string name;
  Words settings;
  double tolerance;
  Words layouts;
};

void PrintTo(const GpuMode& mode, std::ostream* out) { *out << mode.name; }

class GpuRankModes : public GpuRanks, public testing::WithParamInterface<GpuMode> {};

TEST_P(GpuRankModes, MatchOneRank) {
  train_with(1, "one", GetParam().settings);
  for (const std::string& layout : GetParam().layouts) {
    SCOPED_TRACE(layout);
    train_with(2, layout, GetParam().settings + Words{"parallel." + layout});
    expect_close_runs(layout, "one", GetParam().tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , GpuRankModes,
    testing::Values(
        GpuMode{"gpt", in_fp32(), 1e-4, {"zero=0", "zero=1", "tensor=2"}},
        GpuMode{"bert", in_fp32() + Words{"model.family=bert"}, 1e-4, {"zero=2", "zero=3"}},
        // T5 does not scale its scores: with larger weights, FP8 rounding alone moves its norm by 2%.
        GpuMode{"O1",
                {"model.family=t5", "model.init_std=0.02", "optimizer.level=O1"},
                0.02,
                {"zero=2", "tensor=2"}},
        GpuMode{"O2", {"optimizer.level=O2"}, 0.02, {"zero=0", "zero=1", "overlap=false"}},
        GpuMode{"O3",
                {"model.family=llama", "optimizer.level=O3", "fp8.stored_transposes=1"},
                0.02,
                {"zero=1", "zero=3", "tensor=2"}}),
    testing::PrintToStringParamName());

TEST_F(GpuRanks, FourAndEightMatchOneWithMuon) {
  expect_match(in_fp32() + Words{"optimizer.kind=muon"}, 1e-4,
               {{4, {"parallel.zero=1"}}, {8, {"parallel.zero=3", "parallel.tensor=2"}}});
}

TEST_F(GpuRanks, FourAndEightMatchOneWithPacketsInStages) {
  expect_match({"optimizer.level=O2", "parallel.ranks_per_host=2"}, 0.02,
               {{4, {"parallel.zero=0"}}, {8, {"parallel.zero=2"}}});
}

// The MLP's rows leave the last shards short.
TEST_F(GpuRanks, FourAndEightMatchOneOnPackedExamples) {
  std::string examples;
  for (int number = 1; number <= 400; ++number) {
    std::string answer;
    for (int term = 1; term <= 1 + number * 7 % 19; ++term) answer += fmt::format("{} ", number * term);
    examples += Json{{"prompt", fmt::format("{}: ", number)}, {"completion", answer}}.dump() + "\n";
  }
  folder.write("examples.jsonl", examples);
  expect_match({"data.train=examples.jsonl", "model.family=llama", "model.heads=2", "model.ffn=544",
                "train.batch=32", "data.validation_fraction=0.1"},
               0.02, {{4, {"parallel.zero=3"}}, {8, {"parallel.zero=1", "parallel.tensor=2"}}});
}

TEST_F(GpuRanks, GraphsAroundCollectivesChangeNoBit) {
  const Words settings = {"run.deterministic=true", "train.micro_batch=1", "optimizer.level=O2",
                          "train.steps=6"};
  for (const std::string zero : {"1", "3"}) {
    train_with(2, "graphs" + zero, settings + Words{"parallel.zero=" + zero});
    train_with(2, "ops" + zero, settings + Words{"parallel.zero=" + zero, "run.cuda_graph=false"});
    EXPECT_EQ(figures("graphs" + zero, "loss"), figures("ops" + zero, "loss"));
  }
}

TEST_F(GpuRanks, ACheckpointResumesOnAnyLayoutAndItsExportHasItsLoss) {
  train_with(1, "whole", in_fp32());
  train_with(2, "parts", in_fp32() + Words{"parallel.tensor=2", "train.stop_at=2"});
  const double loss = train_with(2, "parts", in_fp32() + Words{"parallel.zero=3"})["val_loss"].get<double>();
  expect_close_runs("parts", "whole", 1e-4);

  result_of({quaver_path(), "export", "parts", "--out", "exported", "--json"});
  const Json imported =
      result_of(seeing_gpus(command("eval", on_gpu() + in_fp32()) + Words{"--model", "exported"}));
  EXPECT_NEAR(imported["val_loss"].get<double>(), loss, 1e-4 * loss);
}

TEST_F(GpuRanks, AFrozenRankEndsTheJobAndTheOtherSaysWhatItWaitedFor) {
  const Words settings = on_gpu() + in_fp32() + Words{kEndless, "run.timeout_s=20"};
  Process job(seeing_gpus(traceable(training("run", settings))), folder.path());
  job.wait_until([&] { return last_recorded_step("run") > 0; });
  signal_rank(1, SIGSTOP);
  expect_failure(job.wait(), 1, {"waited 20 s for ", "run.timeout_s"});
}

}  // namespace
}  // namespace quaver::test
