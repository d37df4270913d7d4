#include <cmath>

#include "tests/training/trial.h"

namespace quaver::test {
namespace {

using Floats = std::vector<float>;

class NarrowState : public testing::TestWithParam<Variant> {
 protected:
  static Settings common() { return {"model.layers=1", "precision.dtype=bf16"}; }
  static Settings settings(const Settings& more) { return common() + GetParam().settings + more; }
};

// Each step takes 1e-5 of a weight, a fiftieth of FP16's last place.
TEST_P(NarrowState, DecayAloneShrinksWeightsByOnePercentIn1000Steps) {
  const Trial trial(settings({"optimizer.lr=1e-4", "optimizer.weight_decay=0.1", "model.ffn=32",
                              "model.freeze=[embedding.*, layers.0.attention.*]"}));
  const Values before = trial.weights();
  const Tensor batch_state = trial.device().place(MicroBatchState{});
  for (int step = 0; step < 1000; ++step) trial.learner().optimizer()->step(trial.device(), batch_state);
  for (const auto& [name, values] : trial.weights()) {
    const bool decays = name.ends_with(".up.weight") || name.ends_with(".down.weight");
    // Stochastic rounding to BF16 leaves a weight 0.7% off, and the mean of 1024 about 0.04%.
    EXPECT_NEAR(slope(values, before.at(name)), decays ? 0.99005 : 1, 0.0015) << name;
  }
}

TEST_P(NarrowState, LearnsAsFp32StateDoes) {
  const auto progress = [](const Settings& state) {
    const Trial trial(state + Settings{"fp8.enabled=true", "optimizer.lr=3e-3"});
    const Batch batch = trial.batch();
    const float first = trial.learner().train(batch).loss;
    for (int step = 0; step < 18; ++step) trial.learner().train(batch);
    return first - trial.learner().train(batch).loss;
  };
  const float expected = progress(common());
  ASSERT_GT(expected, 2);
  EXPECT_NEAR(progress(settings({})), expected, 0.02 * expected);
}

INSTANTIATE_TEST_SUITE_P(, NarrowState,
                         testing::Values(Variant{"O0", {}}, Variant{"O1", {"optimizer.level=O1"}},
                                         Variant{"O2", {"optimizer.level=O2"}},
                                         Variant{"O3", {"optimizer.level=O3"}},
                                         Variant{"bf16_parameters", {"precision.parameters=bf16"}}),
                         testing::PrintToStringParamName());

// Clipping and the loss scale multiply a gradient after its amax is known. Were the moments scaled for the
// old amax, they would flush or saturate, and the next steps would go elsewhere.
TEST(OptimizerLevels, NarrowMomentsFollowClippingAndTheLossScale) {
  const auto movement = [](const Settings& settings) {
    const Trial trial(settings + Settings{"optimizer.lr=3e-3", "optimizer.eps=1e-20"});
    const std::string name = "layers.0.mlp.down.weight";
    const Floats before = trial.read(name);
    trial.train(4);
    Floats moved = trial.read(name);
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i] -= before[i];
    return moved;
  };
  for (const Settings& settings : {Settings{"optimizer.clip=1e-6"}, Settings{"precision.dtype=fp16"}}) {
    // Three stochastic roundings to E4M3, of 3.8% each, bear on three of the four steps.
    EXPECT_LT(relative_error(movement(settings + Settings{"optimizer.level=O2"}), movement(settings)), 0.07)
        << settings[0];
  }
}

TEST(OptimizerLevels, O3KeepsOneFp8WeightAndComputesWhatO2Does) {
  for (const std::string recipe : {"delayed", "current", "blockwise"}) {
    const Settings settings = {"precision.dtype=bf16", "fp8.enabled=true", "model.tied=false",
                               "fp8.recipe=" + recipe};
    const Trial both(settings + Settings{"optimizer.level=O2"});
    const Trial one(settings + Settings{"optimizer.level=O3", "fp8.stored_transposes=1"});
    EXPECT_EQ(one.train(3), both.train(3)) << recipe;
    expect_close(one.state(), both.state(), 0);
    const Operand& weight = one.parameter("layers.0.mlp.up.weight").compute;
    EXPECT_EQ(weight.by_rows(true).data.dtype, DType::e4m3);
    EXPECT_EQ(static_cast<bool>(weight.by_columns(true).data), recipe == "blockwise");
    EXPECT_TRUE(one.parameter("layers.1.mlp.up.weight").compute.by_columns(true).data);
  }
}

TEST(GradientHooks, RunOnceAStepAndInOrderWhenTheGradientIsComplete) {
  const Trial trial({"train.batch=4", "train.micro_batch=2", "train.head_chunk=16", "model.tied=false",
                     "model.freeze=norm.*"});
  const Values expected = trial.pass().gradients;
  GradientHooks& hooks = trial.learner().model().parameters().hooks();
  std::vector<std::string> calls;
  const auto watch = [&](const std::string& name) {
    return hooks.add(trial.parameter(name), [&](const Parameter& ready) {
      calls.push_back(ready.name);
      const Tensor gradient = ready.slice(ready.grad, ready.parts[0]);
      EXPECT_EQ(trial.device().read_floats(gradient), expected.at(ready.name)) << ready.name;
    });
  };
  for (const char* name : {"embedding.tokens.weight", "layers.0.mlp.up.weight", "norm.weight", "head.weight"})
    watch(name);
  hooks.remove(watch("layers.1.mlp.up.weight"));
  hooks.add(trial.parameter("head.weight"), [&](const Parameter&) {
    calls.emplace_back("second");
    const Parameter& earliest = trial.parameter("layers.0.attention.out.weight");
    EXPECT_NE(trial.device().read_floats(earliest.grad), expected.at(earliest.name))
        << "the pass is not over";
  });
  trial.learner().train(trial.batch());
  EXPECT_THAT(calls, testing::ElementsAre("head.weight", "second", "layers.0.mlp.up.weight",
                                          "embedding.tokens.weight"));
}

TEST(OptimizerLevels, OnlyTrainedMatricesThatNoLookupSharesAreNarrow) {
  const Settings settings = {"optimizer.level=O2", "precision.dtype=bf16", "model.freeze=layers.1.*"};
  const Trial tied(settings);
  for (const Parameter& parameter : tied.parameters()) {
    const bool narrow = parameter.name.starts_with("layers.0.") && !parameter.is_vector();
    EXPECT_EQ(parameter.master.dtype, narrow ? DType::f16 : DType::f32) << parameter.name;
  }
  EXPECT_EQ(Trial(settings + Settings{"model.tied=false"}).parameter("head.weight").master.dtype, DType::f16);
}

}  // namespace
}  // namespace quaver::test
