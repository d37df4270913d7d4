// What the keys of the optimizer do to a whole model.
#include <algorithm>
#include <cmath>

#include "engine/config/config_file.h"
#include "engine/training/placement.h"
#include "tests/support/support.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

Settings muon_in_fp8() { return {"optimizer.kind=muon", "precision.dtype=bf16", "fp8.enabled=true"}; }

TEST(UpdateRules, MuonTakesTheMatricesOfEveryFamilyAndLearns) {
  for (const Variant& family : families()) {
    SCOPED_TRACE(family.name);
    const Trial trial(family.settings + muon_in_fp8() + Settings{"model.layers=1"});
    for (const Trained& trained : trial.learner().optimizer()->trained()) {
      EXPECT_EQ(trained.state.front().name == "momentum", trained.parameter->role == Role::matrix)
          << trained.parameter->name;
    }
    const Batch batch = trial.batch();
    const float first = trial.learner().train(batch).loss;
    for (int step = 0; step < 3; ++step) trial.learner().train(batch);
    EXPECT_LT(trial.learner().train(batch).loss, 0.9 * first);
  }
}

// Adam's first step moves each element that has a gradient by the rate.
TEST(UpdateRules, EachRoleHasItsRateAndDecay) {
  const Trial trial({"model.tied=false", "optimizer.matrix_lr=2e-3", "optimizer.embedding_lr=0.2",
                     "optimizer.head_lr=4e-3", "optimizer.weight_decay=10",
                     "optimizer.head_weight_decay=20"});
  const Values before = trial.weights();
  trial.train(1);
  const Values after = trial.weights();
  const auto longest_move = [&](const std::string& name, float shrinking) {
    float longest = 0;
    for (std::size_t i = 0; i < before.at(name).size(); ++i)
      longest = std::max(longest, std::abs(after.at(name)[i] - (1 - shrinking) * before.at(name)[i]));
    return longest;
  };
  EXPECT_NEAR(longest_move("layers.0.mlp.up.weight", 2e-3F * 10), 2e-3, 2e-6);
  EXPECT_NEAR(longest_move("embedding.tokens.weight", 0), 0.2, 2e-4);
  EXPECT_NEAR(longest_move("head.weight", 4e-3F * 20), 4e-3, 4e-6);
  EXPECT_NEAR(longest_move("norm.weight", 0), 1e-3, 1e-6);
}

TEST(UpdateRules, MuonBringsDefaultsThatAnyKeyOverrides) {
  const auto optimizer_of = [](const Settings& settings) {
    const Config config = parse_config(R"(
model: {family: qwen3, hidden: 768, tied: false, embedding_std: 1}
train: {steps: 1000}
optimizer: {kind: muon}
)",
                                       "muon.yaml", settings);
    EXPECT_EQ(to_yaml(parse_config(to_yaml(config), "muon.yaml")), to_yaml(config));
    return config.optimizer;
  };
  const OptimizerConfig usual = optimizer_of({});
  EXPECT_EQ(usual.matrix_lr, 0.02);
  EXPECT_EQ(usual.embedding_lr, 0.2);
  EXPECT_EQ(usual.embedding_weight_decay, 0.0);
  EXPECT_NEAR(usual.head_lr.value(), 0.004, 1e-4);
  EXPECT_EQ(optimizer_of({"model.tied=true"}).embedding_lr, usual.head_lr);
  EXPECT_EQ(usual.schedule.decay_steps, 600);
  const OptimizerConfig own =
      optimizer_of({"optimizer.warmup=0", "optimizer.lr=0.5", "optimizer.head_lr=0.25"});
  EXPECT_EQ(own.schedule.warmup, 0);
  EXPECT_EQ(own.schedule.lr, 0.5);
  EXPECT_EQ(own.head_lr, 0.25);
  EXPECT_FALSE(optimizer_of({"optimizer.kind=adamw"}).matrix_lr);
}

TEST(UpdateRules, SettingsThatCannotWorkAreNamed) {
  using testing::HasSubstr;
  const Config narrow = tiny_config({"optimizer.kind=muon", "optimizer.level=O1"});
  EXPECT_THAT(input_error_of([&] { fit_to_ranks(narrow, 2); }), HasSubstr("optimizer.level O1 sends"));
  EXPECT_NO_THROW(fit_to_ranks(narrow, 1));
  EXPECT_THAT(input_error_of([] { tiny_config({"optimizer.momentum=0.9"}); }), HasSubstr("`kind: muon`"));
  EXPECT_THAT(input_error_of([] {
                tiny_config({"optimizer.lr=0", "optimizer.head_lr=1"});
              }),
              HasSubstr("optimizer.head_lr: it follows the schedule"));
}

TEST(WeightAveraging, TheRunEndsWithTheMeanOfItsLastStepsAndEvaluatesThat) {
  const Settings settings = muon_in_fp8() + Settings{"train.steps=6", "fp8.recipe=current"};
  const Trial plain(settings);
  const Trial averaged(settings + Settings{"optimizer.average_steps=0.5"});
  std::vector<float> figures = plain.train(3);
  Values mean;
  for (int step = 0; step < 3; ++step) {
    for (const float figure : plain.train(1)) figures.push_back(figure);
    for (const auto& [name, values] : plain.weights()) {
      mean[name].resize(values.size());
      for (std::size_t i = 0; i < values.size(); ++i) mean[name][i] += values[i] / 3;
    }
  }
  EXPECT_EQ(averaged.train(6), figures);
  expect_close(averaged.weights(), mean, 1e-6);

  const Trial loaded(settings);
  for (const Parameter& parameter : loaded.parameters()) {
    parameter.compute.forget_amax(loaded.device());
    loaded.device().write_floats(parameter.master,
                                 averaged.device().read_floats(averaged.parameter(parameter.name).master));
  }
  loaded.learner().weights_changed();
  EXPECT_EQ(averaged.learner().summed_loss(plain.batch()), loaded.learner().summed_loss(plain.batch()));
}

// Behind zeros a tensor's first gradient comes late and grows fast. At the scale of 1 that it would have
// until then, FP8 flushes most of it.
TEST(CalibrateSteps, LetFp8FollowBf16FromZeroWeights) {
  const Settings zeros = {"model.family=qwen3",   "model.tied=false",       "model.zero_outputs=true",
                          "model.zero_head=true", "optimizer.head_lr=1e-3", "optimizer.matrix_lr=1e-3"};
  const auto momenta = [&](const Settings& settings) {
    const Trial trial(muon_in_fp8() + zeros + settings);
    trial.train(3);
    Values values = trial.state();
    std::erase_if(values, [](const auto& entry) { return !entry.first.ends_with(" momentum"); });
    return values;
  };
  const auto worst_slope = [wide = momenta({"fp8.enabled=false"})](const Values& narrow) {
    double worst = 0;
    for (const auto& [name, values] : wide)
      worst = std::max(worst, std::abs(slope(narrow.at(name), values) - 1));
    return worst;
  };
  EXPECT_EQ(tiny_config(zeros).fp8.calibrate_steps, 12);
  EXPECT_EQ(tiny_config({}).fp8.calibrate_steps, 0);
  EXPECT_LT(worst_slope(momenta({})), 0.2);
  EXPECT_GT(worst_slope(momenta({"fp8.calibrate_steps=0"})), 0.8);
}

TEST(CalibrateSteps, HandOverToTheDelayedScales) {
  const Trial trial(muon_in_fp8() + Settings{"fp8.calibrate_steps=3", "fp8.interval=2"});
  std::vector<bool> measured;
  for (int step = 0; step < 6; ++step) {
    const std::vector<OpProfile> ops = trial.device().profile([&] { trial.train(1); });
    measured.push_back(
        std::ranges::any_of(ops, [](const OpProfile& op) { return op.label.starts_with("measure_scale"); }));
  }
  EXPECT_THAT(measured, testing::ElementsAre(true, true, true, true, false, false));
}

}  // namespace
}  // namespace quaver::test
