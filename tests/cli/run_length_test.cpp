// What a run counts, and the lengths that it is given in.
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

class Counting : public Ranks {
 protected:
  // Ten examples, of 3 to 12 tokens with the line end after the answer. A decoder reads all but the last.
  Words examples() const {
    std::string lines;
    for (int size = 1; size <= 10; ++size)
      lines += fmt::format("{{\"prompt\": \"?\", \"completion\": \"{}\"}}\n", std::string(size, 'a'));
    folder.write("ten.jsonl", lines);
    return {"data.train=ten.jsonl", "data.validation_fraction=0", "train.batch=2", "train.micro_batch=1"};
  }
  static constexpr int kTokensAnEpoch = 65;
};

TEST_F(Counting, TotalsLeavePaddingOutAndGoOnOverAResume) {
  const Words settings = examples() + Words{"train.epochs=2"};
  train("run", settings + Words{"train.stop_at=3"});
  const Outcome resumed = execute(training("run", settings));
  EXPECT_THAT(resumed.err,
              testing::AllOf(HasSubstr("Start-up took "), HasSubstr("epoch 2.00  130 tokens in ")));
  const std::vector<double> tokens = figures("run", "tokens");
  ASSERT_EQ(tokens.size(), 10);
  EXPECT_EQ(tokens[4], kTokensAnEpoch);
  EXPECT_EQ(tokens[9], 2 * kTokensAnEpoch);
  const std::vector<double> seconds = figures("run", "elapsed_s");
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    EXPECT_NEAR(figures("run", "epoch")[i], 0.2 * static_cast<double>(i + 1), 1e-6);
    const double own = (tokens[i] - (i > 0 ? tokens[i - 1] : 0)) / figures("run", "tokens_per_s")[i];
    EXPECT_NEAR(seconds[i] - (i > 0 ? seconds[i - 1] : 0), own, 2e-6 + 1e-5 * own);
  }
  EXPECT_THAT(figures("run", "mfu"), testing::IsEmpty());
  train_on(2, "two", settings);
  EXPECT_EQ(figures("two", "tokens"), tokens);
}

TEST_F(Counting, T5CountsSourceAndTarget) {
  train("run", examples() + Words{"model.family=t5", "train.epochs=1"});
  EXPECT_EQ(figures("run", "tokens").back(), 10 * 2 + 65);  // each side ends with </s>
}

TEST_F(Counting, ARunTakesTheFewestStepsThatReachItsLength) {
  for (const auto& [length, steps] : {std::pair{"train.epochs=1.4", 7},
                                      {"train.epochs=1.41", 8},
                                      {"train.epochs=1e-9", 1},
                                      {"train.tokens=130", 10},
                                      {"train.tokens=131", 11}}) {
    EXPECT_EQ(result_of(command("plan", examples() + Words{length}))["steps"].get<int>(), steps) << length;
  }
  EXPECT_EQ(result_of(command("plan", {"train.tokens=128e6"}))["steps"].get<int>(), 1000000);
  expect_failure(execute(training("run", {"train.epochs=1e20"})), 2, {"train.epochs takes more steps"});
}

TEST_F(Counting, ARampReadsEachSampleOnceAndResumesExactly) {
  const Words ramp = {"train.batch_ramp=[[0.25, 2], [0.5, 4]]", "train.batch=6", "train.micro_batch=auto",
                      "optimizer.schedule=constant", "optimizer.warmup=0"};
  const Words settings = ramp + Words{"train.tokens=1152"};
  train("whole", settings);
  EXPECT_THAT(figures("whole", "tokens"), ElementsAre(64, 128, 256, 384, 576, 768, 960, 1152));
  const double low = 0.01 * std::sqrt(2.0 / 6);
  const double middle = 0.01 * std::sqrt(4.0 / 6);
  EXPECT_THAT(figures("whole", "lr"),
              Pointwise(DoubleNear(1e-8), std::vector{low, low, middle, middle, 0.01, 0.01, 0.01, 0.01}));
  for (const char* stop : {"train.stop_at=1", "train.stop_at=4", "train.stop_at=null"})
    train("parts", settings + Words{stop});
  expect_same_run("parts", "whole", 8);
  expect_failure(execute(mpirun(3) + training("three", settings)), 2,
                 {"train.batch_ramp: 2 samples do not divide among 3 ranks"});
}

// With weights that stay as they are, a step's loss is the mean of its samples' own losses.
TEST_F(Counting, ARampThatIsStretchedOnOtherRanksGoesOnWithTheNextSample) {
  const Words still =
      in_fp32() + Words{"optimizer.lr=0",     "model.dropout=0",     "model.attention_dropout=0",
                        "model.init_std=0.5", "train.micro_batch=1", "train.eval_every=0"};
  train("single", still + Words{"train.batch=1", "train.steps=24"});
  const std::vector<double> losses = figures("single", "loss");
  const Words ramp = still + Words{"train.batch_ramp=[[0.5, 2]]"};
  train("run", ramp + Words{"train.steps=2"});
  train_on(2, "run", ramp + Words{"train.steps=8"});
  std::vector<double> expected;
  auto next = losses.begin();
  for (const int samples : {2, 4, 2, 2, 4, 4}) {
    expected.push_back(std::accumulate(next, next + samples, 0.0) / samples);
    next += samples;
  }
  std::vector<double> found = figures("run", "loss");
  found.resize(expected.size());
  EXPECT_THAT(found, Pointwise(DoubleNear(1e-4), expected));
}

TEST_F(Counting, TuningIsEvaluatedBeforeStepOneAndWarnedOfPretrainingDefaults) {
  const auto trained = train("base", {"train.steps=5"})["val_loss"].get<double>();
  folder.write("tune.yaml",
               "model: {from: base}\ndata: {train: corpus.txt}\nrun: {device: cpu}\ntrain: {batch: 2}");
  const auto tune = [&](const std::string& run, const Words& more) {
    return execute(Words{quaver_path(), "train", "tune.yaml", "--set", "train.stop_at=1", "--set",
                         "run.dir=" + run} +
                   more)
        .err;
  };
  const auto samples = std::round(80 / result_of(command("plan", {}))["epochs"].get<double>());
  EXPECT_THAT(tune("defaults", {}),
              testing::AllOf(HasSubstr("warning: optimizer.lr and train.steps are left at the default"),
                             HasSubstr(fmt::format("{:.0f} epochs", 2000.0 / samples)), HasSubstr("2e-5")));
  EXPECT_EQ(metrics("defaults")[0]["step"], 0);
  EXPECT_NEAR(metrics("defaults")[0]["val_loss"].get<double>(), trained, 0.02);
  EXPECT_THAT(tune("lora", {"--set", "lora.rank=2", "--set", "train.epochs=1"}),
              HasSubstr("optimizer.lr: 2e-4"));
  for (const std::string kind : {"full", "lora"}) {
    const Outcome outcome = execute({quaver_path(), "train", source_path("configs/tune/" + kind + ".yaml"),
                                     "--set", "model.from=base", "--set", "data.train=corpus.txt"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, testing::Not(HasSubstr("left at the default")));
  }
}

TEST_F(Counting, TheEvaluationBeforeStepOneChangesNoStep) {
  train("base", {"train.steps=2"});
  result_of({quaver_path(), "export", "base", "--out", "model", "--json"});
  for (const char* calibration : {"fp8.calibrate=true", "fp8.calibrate=false"}) {
    const Words settings = {"model.from=model", "train.steps=2", calibration};
    train("with", settings);
    train("without", settings + Words{"train.eval_every=0"});
    EXPECT_EQ(figures("with", "grad_norm"), figures("without", "grad_norm")) << calibration;
    for (const char* run : {"with", "without"}) std::filesystem::remove_all(at(run));
  }
}

}  // namespace
}  // namespace quaver::test
