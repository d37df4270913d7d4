#include <gmock/gmock.h>

#include <numeric>

#include "core/error.h"
#include "tests/support/support.h"
#include "tests/tuning/tiny_model.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::array kFamilies = {"gpt", "bert", "t5", "llama", "gemma3"};

Settings lora() { return {"lora.rank=3", "lora.alpha=5", "train.batch=2", "train.micro_batch=2"}; }
Settings fp8(const std::string& recipe) {
  return {"fp8.enabled=true", "fp8.recipe=" + recipe, "precision.dtype=bf16"};
}

// As after some training: with B at zero, A would have no gradient.
std::unique_ptr<Learner> adapted(const std::string& family, const Settings& settings = {}) {
  auto learner = tiny_learner(family, lora() + settings, Purpose::train);
  for (const Parameter& parameter : learner->model().parameters().all()) {
    if (parameter.name.ends_with(kLoraB))
      learner->device().run(Initialize{parameter.master, 0, 0.1F, key_for(1, parameter.name)});
  }
  learner->weights_changed();
  return learner;
}

std::vector<float> masters(Learner& learner, bool trainable) {
  std::vector<float> all;
  for (const Parameter& parameter : learner.model().parameters().all()) {
    const std::vector<float> values = learner.device().read_floats(parameter.master);
    if (parameter.trainable == trainable) all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

// Moves each A and B along its own gradient, where the slope of the loss must be that gradient's length.
// Its loss is that of a training pass, whose dropout repeats as long as no step is taken.
void expect_gradients_match_differences(const std::string& family, const Settings& settings) {
  const auto learner = adapted(family, settings);
  Device& device = learner->device();
  const Batch batch = random_batch(*learner);
  const StepState start = learner->state();
  const auto loss = [&] {
    learner->weights_changed();
    learner->restore_state(start);
    learner->accumulate(batch);
    return learner->state().loss_sum / static_cast<double>(count_targets(batch));
  };
  loss();
  struct Case {
    std::string name;
    Tensor master;
    std::vector<float> grad;
  };
  std::vector<Case> cases;
  for (const Parameter& parameter : learner->model().parameters().all()) {
    for (const Part& part : parameter.trainable ? parameter.parts : std::vector<Part>{}) {
      cases.push_back({part.name, parameter.slice(parameter.master, part),
                       device.read_floats(parameter.slice(parameter.grad, part))});
    }
  }
  ASSERT_FALSE(cases.empty());
  for (const Case& each : cases) {
    const std::vector<float> values = device.read_floats(each.master);
    const double length =
        std::sqrt(std::inner_product(each.grad.begin(), each.grad.end(), each.grad.begin(), 0.0));
    const auto loss_at = [&](double step) {
      std::vector<float> moved = values;
      for (std::size_t i = 0; i < moved.size(); ++i)
        moved[i] += static_cast<float>(step * each.grad[i] / length);
      device.write_floats(each.master, moved);
      return loss();
    };
    const auto slope = [&](double step) { return (loss_at(step) - loss_at(-step)) / (2 * step); };
    // Two step sizes cancel the curvature, which T5's unscaled attention makes large.
    EXPECT_NEAR((4 * slope(0.005) - slope(0.01)) / 3, length, 0.01 * length) << family << " " << each.name;
    device.write_floats(each.master, values);
  }
}

TEST(Lora, GradientsMatchFiniteDifferences) {
  for (const char* family : kFamilies) expect_gradients_match_differences(family, {});
  expect_gradients_match_differences("llama",
                                     {"model.kv_heads=1", "lora.targets=[q, v, up]", "lora.alpha=3"});
}

TEST(Lora, GradientsMatchFiniteDifferencesUnderDropout) {
  expect_gradients_match_differences("t5", {"lora.dropout=0.2", "model.dropout=0.1"});
  expect_gradients_match_differences(
      "gpt", {"lora.dropout=0.2", "model.layers=1", "model.ffn=8200", "model.init_std=0.05"});
}

TEST(Lora, TheFirstStepHasTheLossOfTheBaseModel) {
  for (const char* family : kFamilies) {
    for (const Settings& precision :
         {Settings{"precision.dtype=bf16"}, Settings{"fp8.enabled=true"}, fp8("blockwise")}) {
      const Settings settings = precision + Settings{"model.dropout=0.1", "lora.dropout=0.1"};
      const auto base = tiny_learner(family, lora() + settings + Settings{"lora.rank=0"}, Purpose::train);
      const auto tuned = tiny_learner(family, lora() + settings, Purpose::train);
      const Batch batch = random_batch(*base);
      const StepState first = tuned->train(batch);
      EXPECT_EQ(first.loss, base->train(batch).loss) << family << " " << precision.back();
      EXPECT_EQ(first.skipped, 0);
    }
  }
}

TEST(Lora, AnAdaptedGemmReportsTheFusionThatItDeclines) {
  const auto declined = [](const std::string& targets) {
    const auto learner =
        adapted("llama", fp8("delayed") + Settings{"lora.dropout=0.1", "lora.targets=" + targets});
    const Batch batch = random_batch(*learner);
    Settings ops;
    for (const SlowPath& path : learner->device().slow_paths([&] { learner->accumulate(batch); })) {
      if (path.kernel == "gemm_then_rest" && path.because.find("LoRA") != std::string::npos)
        ops.push_back(path.op.substr(0, path.op.find(' ')));
    }
    return ops;
  };
  EXPECT_THAT(declined("[q, o]"), ElementsAre());
  EXPECT_THAT(declined("[up]"), ElementsAre("activate"));
  EXPECT_THAT(declined("[down]"), ElementsAre("activate_grad"));
}

TEST(Lora, OnlyTheTargetsHaveGradientsAndOptimizerState) {
  const auto learner = adapted("llama", {"model.layers=1", "lora.targets=[q, v, o, gate]"});
  Settings trained;
  for (const Trained& entry : learner->optimizer()->trained()) {
    for (const Part& part : entry.parameter->parts)
      trained.push_back(part.name.substr(std::size("layers.0")));
  }
  EXPECT_THAT(trained, ElementsAre("attention.q.lora_a", "attention.v.lora_a", "attention.q.lora_b",
                                   "attention.v.lora_b", "attention.out.lora_a", "attention.out.lora_b",
                                   "mlp.gate.lora_a", "mlp.gate.lora_b"));
  for (const Parameter& parameter : learner->model().parameters().all())
    EXPECT_EQ(static_cast<bool>(parameter.grad), parameter.name.find(".lora_") != std::string::npos)
        << parameter.name;
}

TEST(Lora, LearnsOverAFrozenFp8BaseTheSameWithRecompute) {
  for (const char* family : kFamilies) {
    for (const char* recipe : {"delayed", "current", "blockwise"}) {
      SCOPED_TRACE(std::string(family) + " " + recipe);
      const auto trained = [&](const std::string& recompute) {
        const auto learner = adapted(family, fp8(recipe) + Settings{"model.dropout=0.1", "lora.dropout=0.1",
                                                                    "train.recompute=" + recompute});
        const Batch batch = random_batch(*learner);
        const std::vector<float> base = masters(*learner, false);
        const double before = learner->summed_loss(batch);
        for (int step = 0; step < 5; ++step) learner->train(batch);
        EXPECT_LT(learner->summed_loss(batch), 0.95 * before);
        EXPECT_EQ(masters(*learner, false), base);
        return masters(*learner, true);
      };
      const std::vector<float> plain = trained("none");
      EXPECT_EQ(trained("selective"), plain);
      EXPECT_EQ(trained("full"), plain);
    }
  }
}

TEST(Lora, FusingKeepsTheResult) {
  for (const char* family : kFamilies) {
    const auto learner = adapted(family);
    const Batch batch = random_batch(*learner);
    const std::vector<float> apart = learner->logits(batch, 1);
    EXPECT_GT(distance(tiny_learner(family, lora(), Purpose::infer)->logits(batch, 1), apart), 0.01);
    learner->model().fuse_adapters(learner->device());
    EXPECT_LT(distance(learner->logits(batch, 1), apart), 1e-5) << family;
  }
}

TEST(Lora, UnfusingBringsBackEveryBit) {
  const auto learner = adapted("llama", fp8("current") + Settings{"precision.parameters=bf16"});
  Model& model = learner->model();
  const Batch batch = random_batch(*learner);
  const std::vector<float> base = masters(*learner, false);
  const std::vector<float> logits = learner->logits(batch, 1);
  EXPECT_THROW(model.unfuse_adapters(learner->device()), Error);
  model.fuse_adapters(learner->device());
  EXPECT_NE(masters(*learner, false), base);
  EXPECT_THROW(model.fuse_adapters(learner->device()), Error);
  EXPECT_THROW(learner->accumulate(batch), Error);
  model.unfuse_adapters(learner->device());
  EXPECT_EQ(masters(*learner, false), base);
  EXPECT_EQ(learner->logits(batch, 1), logits);
}

TEST(Lora, BadSettingsAreNamed) {
  const auto error = [](const std::string& setting) {
    return input_error_of([&] { tiny_config("gpt", lora() + Settings{setting}); });
  };
  EXPECT_THAT(error("lora.targets=[q_proj]"),
              HasSubstr("lora.targets: expected any of q, k, v, o, gate, up, down; found q_proj"));
  EXPECT_THAT(error("lora.targets=[gate]"), HasSubstr("has no gate"));
  EXPECT_THAT(error("lora.targets=[]"), HasSubstr("nothing to train"));
  EXPECT_THAT(error("model.freeze=[norm.*]"), HasSubstr("model.freeze: with LoRA"));
}

}  // namespace
}  // namespace quaver::test
