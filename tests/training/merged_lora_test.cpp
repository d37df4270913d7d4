// LoRA pairs that are cast into the FP8 weights, against pairs that stay apart.
#include <cmath>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/slow_paths.h"
#include "tests/support/support.h"
#include "tests/training/tolerances.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

// Three of these ranks are no multiple of 16, and the scale is not 1.
Settings with_pairs() { return {"model.family=llama", "model.init_std=0.1", "lora.rank=6", "lora.alpha=15"}; }
Settings merged_in_fp8() { return {"precision.dtype=bf16", "fp8.enabled=true"}; }

void draw_lora_b(const Trial& trial, float deviation) {
  for (const Parameter& parameter : trial.parameters()) {
    if (parameter.name.ends_with(kLoraB))
      trial.device().run(Initialize{parameter.master, 0, deviation, key_for(1, parameter.name)});
  }
  trial.learner().weights_changed();
}

TEST(MergedLora, HasTheGradientsOfFp32) {
  for (const auto& [model, precision] : std::vector<std::pair<Settings, Settings>>{
           {{}, {}},
           {{"lora.targets=[q, v, up]", "model.kv_heads=1"}, {"precision.parameters=bf16"}},
           {{"model.family=gpt", "lora.rank=16", "data.sequence=17"}, {"fp8.recipe=current"}},
           {{"model.family=t5"}, {"precision.dtype=fp16", "precision.loss_scale=1024"}}}) {
    SCOPED_TRACE(testing::PrintToString(model + precision));
    const Trial exact(with_pairs() + model);
    const Trial merged(with_pairs() + model + merged_in_fp8() + precision);
    draw_lora_b(exact, 0.05F);
    draw_lora_b(merged, 0.05F);
    const Pass expected = exact.pass();
    const Pass actual = merged.pass();
    EXPECT_NEAR(actual.loss, expected.loss, kFp8.loss * expected.loss);
    expect_close(actual.gradients, expected.gradients, kFp8.gradient);
    double slopes = 0;
    for (const auto& [name, values] : expected.gradients) slopes += slope(actual.gradients.at(name), values);
    EXPECT_NEAR(slopes / static_cast<double>(expected.gradients.size()), 1, kFp8Slope);
  }
}

// Such an update changes few codes, and each of those by a whole place.
TEST(MergedLora, KeepsAnUpdateFarBelowFp8sLastPlaceOnAverage) {
  for (const std::string parameters : {"fp32", "bf16"}) {
    const Trial trial(with_pairs() + merged_in_fp8() +
                      Settings{"model.layers=1", "model.hidden=128", "model.ffn=1024", "lora.targets=[down]",
                               "fp8.head=false", "precision.parameters=" + parameters});
    const Parameter& weight = trial.parameter("layers.0.mlp.down.weight");
    draw_lora_b(trial, 0.002F);
    std::vector<float> update(weight.master.size());
    add_low_rank(update, trial.read("layers.0.mlp.down.lora_a"), trial.read("layers.0.mlp.down.lora_b"), 6,
                 2.5F);
    const GemmInput form = weight.compute.by_rows(true);
    const float scale_inv = trial.device().fetch<ScaleSlot>(form.scales)[0].scale_inv;
    const std::vector<float> base = trial.read(weight.name);
    std::vector<float> change = trial.device().read_floats(form.data);
    for (std::size_t i = 0; i < change.size(); ++i) change[i] = change[i] * scale_inv - base[i];
    // The update is 0.2% of a weight, so roundings of 2.7% leave 0.035 in the slope of 131,072.
    EXPECT_NEAR(slope(change, update), 1, 0.12) << parameters;
  }
}

TEST(MergedLora, GainsAtALowRateWhatSeparatePairsDo) {
  const Settings settings = with_pairs() + Settings{"model.layers=1", "optimizer.lr=2e-5"};
  const Trial exact(settings);
  const Batch batch = exact.batch();
  const double before = exact.learner().summed_loss(batch);
  // In FP32, where the gain is not lost in the noise of the evaluation itself.
  const auto gain = [&](const std::string& merge) {
    const Trial trial(settings + merged_in_fp8() + Settings{"lora.merge=" + merge});
    for (int step = 0; step < 10; ++step) trial.learner().train(batch);
    for (const Parameter& parameter : trial.parameters())
      exact.device().write_floats(exact.parameter(parameter.name).master,
                                  trial.device().read_floats(parameter.master));
    exact.learner().weights_changed();
    return before - exact.learner().summed_loss(batch);
  };
  const double separate = gain("false");
  EXPECT_GT(separate, 0);
  EXPECT_NEAR(gain("true"), separate, 0.05 * separate);
}

TEST(MergedLora, StartsWithTheLossOfTheBaseModel) {
  const Settings settings = with_pairs() + merged_in_fp8() + Settings{"model.tied=false"};
  EXPECT_EQ(Trial(settings).pass().loss, Trial(settings + Settings{"lora.rank=0"}).pass().loss);
}

TEST(MergedLora, FusingAndUnfusingCountThePairsOnce) {
  const Trial trial(with_pairs() + merged_in_fp8());
  draw_lora_b(trial, 0.2F);
  Learner& learner = trial.learner();
  const std::vector<float> logits = learner.logits(trial.batch(), 0, 16);
  learner.model().fuse_adapters(trial.device());
  learner.weights_changed();
  EXPECT_LT(relative_error(learner.logits(trial.batch(), 0, 16), logits), kFp8.gradient);
  learner.model().unfuse_adapters(trial.device());
  EXPECT_EQ(learner.logits(trial.batch(), 0, 16), logits);
}

TEST(MergedLora, LeavesNoSlowPathUnlessDropoutKeepsThePairsApart) {
  const auto slow_paths = [](const std::string& dropout) {
    const Config config =
        load_config(source_path("configs/bench/llama-1b.yaml"),
                    {"model.layers=1", "lora.rank=16", "fp8.head=false", "lora.dropout=" + dropout});
    return describe_slow_paths(find_slow_paths(config, random_dataset(config)->layout(), 16));
  };
  EXPECT_THAT(slow_paths("0"), testing::IsEmpty());
  EXPECT_THAT(slow_paths("0.1"), testing::Contains(testing::HasSubstr("lora.dropout is on")));
}

}  // namespace
}  // namespace quaver::test
