// Odd shapes, zero adapters, spikes and too little memory, in whole models on the CPU.
#include "tests/training/bad_days.h"

#include <sstream>

#include "engine/storage/safetensors.h"
#include "engine/training/export.h"
#include "engine/training/layout_advice.h"
#include "engine/training/trainer.h"
#include "tests/support/support.h"
#include "tests/training/tolerances.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;

// The softmax is taken here, over the words that exist. At this deviation the padding's logits of 0
// would count as much as any.
TEST(Shapes, TheLossIsThatOfTheUnpaddedVocabulary) {
  constexpr int64_t kVocab = 257;
  const Trial trial({"model.layers=1", "model.hidden=72", "model.ffn=712", "model.vocab=257",
                     "model.init_std=0.05", "data.sequence=17", "train.batch=3", "train.micro_batch=3"});
  const Batch batch = trial.batch();
  const std::vector<float> logits = trial.learner().logits(batch, 0, std::ssize(batch.targets));
  ASSERT_EQ(logits.size(), batch.targets.size() * kVocab);
  double sum = 0;
  for (std::size_t row = 0; row < batch.targets.size(); ++row) {
    if (batch.targets[row] == kNoTarget) continue;
    double total = 0;
    for (const float logit : std::span(logits).subspan(row * kVocab, kVocab)) total += std::exp(logit);
    sum += std::log(total) - logits[row * kVocab + batch.targets[row]];
  }
  const double expected = sum / static_cast<double>(count_targets(batch));
  EXPECT_NEAR(trial.pass(batch).loss, expected, kFp32.loss * expected);
}

TEST(Shapes, AnExportHasTheTrueOnes) {
  const TempFolder folder;
  const CapturedLog log;
  const std::filesystem::path run = folder.path() / "run";
  train(tiny_config({"model.layers=1", "model.hidden=72", "model.ffn=712", "model.vocab=257",
                     "data.sequence=17", "train.batch=3", "train.micro_batch=3", "train.steps=1",
                     "precision.dtype=bf16", "fp8.enabled=true", "run.dir=" + run.string(),
                     "data.train=" + folder.write("a.txt", std::string(200, 'a')).string()}));
  export_model(find_model(run), folder.path() / "export");
  const SafetensorsFile file(folder.path() / "export/model.safetensors");
  EXPECT_THAT(file.tensor("transformer.wte.weight").shape, ElementsAre(257, 72));
  EXPECT_THAT(file.tensor("transformer.wpe.weight").shape, ElementsAre(17, 72));
  EXPECT_THAT(file.tensor("transformer.h.0.mlp.c_fc.weight").shape, ElementsAre(72, 712));
  EXPECT_THAT(file.tensor("transformer.h.0.mlp.c_fc.bias").shape, ElementsAre(712));
}

TEST(Adapters, AtZeroLeaveEveryScaleUsable) {
  for (const std::string recipe : {"delayed", "current", "blockwise"}) {
    SCOPED_TRACE(recipe);
    const Trial trial({"model.layers=1", "lora.rank=16", "fp8.enabled=true", "fp8.recipe=" + recipe});
    ASSERT_THAT(trial.read("layers.0.mlp.up.lora_b"), testing::Each(0));
    expect_steps_with_usable_scales(trial);
  }
}

// A step with one target has a gradient about six times that of a step with 31.
TEST(Spikes, AreSkippedOnlyOnRequest) {
  for (const bool skips : {false, true}) {
    const Trial trial({"model.layers=1", skips ? "optimizer.spike_factor=3" : "optimizer.spike_factor=0"});
    trial.train(12);
    const Values before = trial.state();
    Batch spike = trial.batch(12);
    std::fill(spike.targets.begin(), spike.targets.end() - 1, kNoTarget);
    EXPECT_EQ(trial.learner().train(spike).updates, skips ? 12 : 13);
    EXPECT_EQ(trial.state() == before, skips);
    EXPECT_EQ(trial.learner().train(trial.batch(13)).skipped, 0);
  }
}

// Its FP32 weights and moments alone are more than the card has.
TEST(Shortage, SevenBillionParametersAtMicroBatch64AreOfferedSettingsThatFit) {
  Settings settings = {"model.family=llama",   "model.layers=32",      "model.hidden=4096",  "model.heads=32",
                       "model.ffn=11008",      "model.vocab=32000",    "data.sequence=2048", "train.batch=64",
                       "train.micro_batch=64", "precision.dtype=bf16", "fp8.enabled=true"};
  const BatchLayout layout{.sequence = 2048};
  const MemoryLimit limit = h100_memory_limit();
  const auto plan = [&] { return plan_memory(tiny_config(settings), layout, Purpose::train, limit); };
  const std::string message =
      explain_shortage(tiny_config(settings), layout, Purpose::train, limit, plan(), {});
  ASSERT_THAT(message, testing::ContainsRegex("weights .* GiB, gradients .* It would fit .* --set "));
  std::istringstream words(message.substr(message.find("--set")));
  for (std::string option, setting; words >> option >> setting;) settings.push_back(setting);
  EXPECT_LE(plan().peak_bytes(), limit.bytes);
}

}  // namespace
}  // namespace quaver::test
