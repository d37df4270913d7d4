#include "engine/training/memory_plan.h"

#include "tests/training/trial.h"

namespace quaver::test {
namespace {

MemoryPlan plan_of(const Config& config, const BatchLayout& layout) {
  return plan_memory(config, layout, Purpose::train, h100_memory_limit());
}

TEST(MemoryPlans, AreExactlyTheArenaThatARunUses) {
  std::vector<Variant> variants = families();
  for (const std::string setting :
       {"fp8.enabled=false", "fp8.recipe=current", "fp8.recipe=blockwise", "fp8.calibrate=false",
        "train.recompute=selective", "train.recompute=full", "optimizer.level=O2", "model.freeze=layers.0.*",
        "data.isolate=true", "train.head_chunk=16", "data.sequence=17", "lora.rank=4", "optimizer.kind=muon",
        "optimizer.average_steps=100", "fp8.calibrate_steps=1"}) {
    variants.push_back({setting, {setting}});
  }
  for (const auto& [name, settings] : variants) {
    const Trial trial(
        Settings{"fp8.enabled=true", "precision.dtype=bf16", "model.dropout=0.1", "train.batch=4"} +
        settings);
    trial.train(1);
    const Arena& arena = trial.device().arena();
    const int64_t resident = arena.in_use();
    trial.learner().summed_loss(trial.batch());
    trial.train(1);
    const MemoryPlan plan = plan_of(trial.config(), trial.learner().layout());
    EXPECT_EQ(arena.peak(), plan.arena_bytes()) << name;
    EXPECT_EQ(arena.in_use(), resident) << name;
    EXPECT_EQ(resident, plan.arena_bytes() - plan.activation_bytes) << name;
  }
}

TEST(MemoryPlans, RecomputeShrinksTheActivations) {
  const auto activations = [](const std::string& recompute) {
    const Config config = tiny_config(
        {"model.layers=12", "model.ffn=128", "data.sequence=512", "train.recompute=" + recompute});
    return plan_of(config, {.sequence = 512}).activation_bytes;
  };
  EXPECT_LT(activations("selective"), activations("none") * 3 / 4);
  EXPECT_LT(activations("full"), activations("selective") * 3 / 4);
}

// The table of docs/optimizer-levels.md. The layers of this model hold all but 0.3% of its parameters.
TEST(MemoryPlans, BytesAParameterAtEachLevel) {
  const auto bytes = [](const Settings& settings) {
    const Config config = tiny_config(Settings{"model.layers=4", "model.hidden=2048", "model.heads=16",
                                               "model.ffn=8192", "precision.dtype=bf16"} +
                                      settings);
    const MemoryPlan plan = plan_of(config, {.sequence = 16});
    return static_cast<double>(plan.arena_bytes() - plan.activation_bytes) /
           static_cast<double>(plan.parameters);
  };
  for (const auto& [level, expected] : {std::pair{"O0", 18}, {"O1", 14}, {"O2", 9}, {"O3", 9}}) {
    for (const std::string fp8 : {"false", "true"}) {
      const int transpose_saved = level == std::string("O3") && fp8 == "true" ? 1 : 0;
      EXPECT_NEAR(bytes({std::string("optimizer.level=") + level, "fp8.enabled=" + fp8}),
                  expected - transpose_saved, 0.1)
          << level << ", fp8 " << fp8;
    }
  }
}

}  // namespace
}  // namespace quaver::test
