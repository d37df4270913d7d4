// The situations that break FP8 training, on the GPU. The other files of this folder try them on the CPU.
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "engine/config/config_file.h"
#include "engine/training/scale_monitor.h"
#include "engine/training/trainer.h"
#include "kernels/devices/devices.h"
#include "tests/support/gpu.h"
#include "tests/support/support.h"
#include "tests/training/bad_days.h"
#include "tests/training/guest_device.h"
#include "tests/training/tolerances.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

using Floats = std::vector<float>;

constexpr std::array kRecipes = {"fp8.recipe=delayed", "fp8.recipe=current", "fp8.recipe=blockwise"};

// A Llama of whole tiles, so that the fused kernels run.
Settings in_fp8(const Settings& settings) {
  return Settings{"model.family=llama", "model.hidden=128",     "model.ffn=256",    "model.init_std=0.06",
                  "data.sequence=128",  "train.head_chunk=128", "fp8.enabled=true", "precision.dtype=bf16"} +
         settings;
}

class GpuCases : public testing::Test {
 protected:
  void SetUp() override {
    QUAVER_NEED_GPU();
    gpu_ = make_cuda_device();
    gpu_->reserve(512 << 20);
  }

  Trial on_gpu(const Settings& settings) {
    return Trial(in_fp8(settings), std::make_unique<GuestDevice>(*gpu_));
  }

  TempFolder folder;
  CapturedLog log;

 private:
  std::unique_ptr<Device> gpu_;
};

TEST_F(GpuCases, AwkwardShapesTrainWithTheLossOfTheUnpaddedModel) {
  const Settings shapes = {"model.family=gpt", "model.layers=1", "model.vocab=50257",   "model.heads=3",
                           "data.sequence=17", "train.batch=3",  "train.micro_batch=3", "train.head_chunk=0"};
  // The first widths keep the linear layers in 16 bits, and the second run them in FP8.
  for (const Settings& widths : {Settings{"model.hidden=72", "model.ffn=712"}, {"model.hidden=48"}}) {
    SCOPED_TRACE(widths[0]);
    const Pass exact =
        Trial(in_fp8(shapes + widths + Settings{"fp8.enabled=false", "precision.dtype=fp32"})).pass();
    const Trial trial = on_gpu(shapes + widths);
    const Pass actual = trial.pass();
    const Tolerance tolerance = trial.learner().model().unaligned_linears().empty() ? kFp8 : kBf16;
    EXPECT_NEAR(actual.loss, exact.loss, tolerance.loss * exact.loss);
    expect_close(actual.gradients, exact.gradients, tolerance.gradient);

    // Every word is now equally likely, and the padding's 47 would add 0.0009.
    trial.multiply("norm.*", 0);
    EXPECT_NEAR(trial.train(1)[0], std::log(50257), 1e-4);
    EXPECT_EQ(trial.learner().state().updates, 1);
  }
}

TEST_F(GpuCases, ADegenerateAmaxLeavesEveryScaleUsable) {
  for (const char* recipe : kRecipes) {
    for (const float factor : {0.0F, 1e-39F}) {
      SCOPED_TRACE(fmt::format("{}, {}", recipe, factor));
      const Trial trial = on_gpu({recipe});
      trial.multiply("layers.0.mlp.down.weight", factor);
      trial.multiply("layers.1.attention.norm.weight", factor);
      expect_steps_with_usable_scales(trial);
    }
    SCOPED_TRACE(fmt::format("{}, LoRA", recipe));
    expect_steps_with_usable_scales(on_gpu({recipe, "lora.rank=4"}));
  }
}

TEST_F(GpuCases, ANonFiniteGradientSkipsTheStepAndLeavesNoTrace) {
  for (const char* level : {"optimizer.level=O0", "optimizer.level=O2"}) {
    SCOPED_TRACE(level);
    const Trial trial = on_gpu({level});
    trial.train(3);
    const Values before = trial.state();
    for (const float poison : {NAN, INFINITY}) {
      const Tensor& gradient = trial.parameter("layers.1.mlp.down.weight").grad;
      trial.device().write_floats(gradient.row_range(3, 1).col_range(0, 1), {poison});
      EXPECT_EQ(trial.learner().train(trial.batch()).skipped, 1);
      expect_close(trial.state(), before, 0);
    }
    EXPECT_EQ(trial.learner().state().skipped_in_a_row, 2);
    trial.train(1);
    EXPECT_EQ(trial.learner().state().step, 6);
    EXPECT_EQ(trial.learner().state().updates, 4);
  }
}

TEST_F(GpuCases, TheFirstStepOfForeignWeightsIsCloseToBf16) {
  const auto first_step = [&](const Settings& settings) {
    const Trial trial = on_gpu(settings);
    make_foreign(trial);
    return trial.train(1);
  };
  const Floats expected = first_step({"fp8.enabled=false"});
  for (const char* recipe : kRecipes) {
    const Floats actual = first_step({recipe});
    EXPECT_NEAR(actual[0], expected[0], kFp8.loss * expected[0]) << recipe;
    EXPECT_NEAR(actual[1], expected[1], 0.1 * expected[1]) << recipe;
  }
  EXPECT_GT(std::abs(first_step({"fp8.calibrate=false"})[1] / expected[1] - 1), 0.5);
}

// The loss is a mean, so a step with a hundredth of the targets gives each a gradient 100 times larger.
TEST_F(GpuCases, AGradient100TimesLargerClipsUnderDelayedScalingAloneAndIsNamed) {
  const auto gradients_of_spike = [&](const Settings& settings) {
    const Trial trial = on_gpu(settings + Settings{"optimizer.lr=0"});
    ScaleMonitor monitor(trial.device(), trial.scales());
    trial.train(3);
    monitor.observe(3);
    Batch spike = trial.batch();
    for (std::size_t i = 0; i < spike.targets.size(); ++i) {
      if (i % 100 != 99) spike.targets[i] = kNoTarget;
    }
    Floats gradients = trial.pass(spike).gradients.at("layers.0.mlp.down.weight");
    trial.learner().train(spike);
    monitor.observe(4);
    return gradients;
  };
  const Floats expected = gradients_of_spike({"fp8.enabled=false"});
  EXPECT_LT(relative_error(gradients_of_spike({"fp8.recipe=current"}), expected), kFp8.gradient);
  EXPECT_EQ(log.text(), "");
  EXPECT_GT(relative_error(gradients_of_spike({}), expected), 0.5);
  EXPECT_THAT(log.text(), testing::MatchesRegex("step 4: [a-z0-9.]+\\.grad clipped[^\n]*\n"));
}

TEST_F(GpuCases, DecayAloneShrinksWeightsByOnePercentIn1000Steps) {
  for (const char* state : {"optimizer.level=O0", "optimizer.level=O1", "optimizer.level=O2",
                            "optimizer.level=O3", "precision.parameters=bf16"}) {
    const Trial trial = on_gpu({state, "model.layers=1", "optimizer.lr=1e-4", "optimizer.weight_decay=0.1"});
    const auto length = [&] {
      const Floats values = trial.read("layers.0.mlp.down.weight");
      return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
    };
    const double before = length();
    const Tensor batch_state = trial.device().place(MicroBatchState{});
    for (int step = 0; step < 1000; ++step) trial.learner().optimizer()->step(trial.device(), batch_state);
    EXPECT_NEAR(length() / before, 0.99005, 0.0005) << state;
  }
}

// In BF16: an FP8 tensor's scale is a function of all its tokens, unless it is a delayed one.
TEST_F(GpuCases, APackedDocumentsLossIgnoresTheOneBefore) {
  const Trial trial = on_gpu({"data.isolate=true", "fp8.enabled=false"});
  Batch batch = trial.batch();
  std::fill_n(batch.targets.begin(), kSecondDocument, kNoTarget);
  const double loss = trial.learner().summed_loss(batch);
  for (int32_t token = 0; token < kSecondDocument; ++token) batch.tokens[token] ^= 1;
  EXPECT_EQ(trial.learner().summed_loss(batch), loss);
  batch.tokens[kSecondDocument] ^= 1;
  EXPECT_NE(trial.learner().summed_loss(batch), loss);
}

// An epoch takes 14 steps.
TEST_F(GpuCases, NeitherAResumeNorRecomputeChangesABitOf20DeterministicSteps) {
  std::string corpus;
  for (int number = 0; corpus.size() < 8000; ++number) corpus += fmt::format("{} ", number * number);
  const Settings common =
      in_fp8({"run.device=cuda", "run.deterministic=true", "model.dropout=0.1", "model.attention_dropout=0.1",
              "train.steps=20", "train.batch=4", "train.eval_every=0",
              "data.train=" + folder.write("a.txt", corpus).string()});
  for (const Settings& own : {Settings{"model.family=gpt", "optimizer.level=O2"}, {"model.family=bert"}}) {
    SCOPED_TRACE(own[0]);
    const auto run = [&](const std::string& name, const Settings& more) {
      const std::filesystem::path place = folder.path() / own[0] / name;
      const TrainingResult result =
          train(tiny_config(common + own + more + Settings{"run.dir=" + place.string()}));
      EXPECT_EQ(result.skipped_steps, 0);
      std::string state = fmt::format("{}", result.loss.value_or(0));
      for (const char* file : {"model", "optimizer", "scales"})
        state += read_file(place / fmt::format("checkpoints/step-{}/{}.safetensors", result.step, file));
      return state;
    };
    const std::string whole = run("whole", {});
    EXPECT_FALSE(run("parts", {"train.stop_at=10"}) == whole);
    EXPECT_TRUE(run("parts", {}) == whole) << "after a resume";
    EXPECT_TRUE(run("recomputed", {"train.recompute=full"}) == whole) << "with recompute";
  }
  EXPECT_THAT(log.text(), testing::HasSubstr("Resuming from"));
}

TEST_F(GpuCases, SevenBillionParametersAtMicroBatch64AreRefusedBeforeStepOne) {
  const std::filesystem::path run = folder.path() / "run";
  const Config config =
      load_config(source_path("configs/bench/internlm-7b.yaml"),
                  {"run.device=cuda", "train.micro_batch=64", "run.dir=" + run.string(),
                   "data.train=" + folder.write("a.txt", std::string(40000, 'a')).string()});
  EXPECT_THAT(input_error_of([&] { train(config); }),
              testing::MatchesRegex("not enough memory: at micro-batch 64 .*weights .* GiB, gradients .*"
                                    "optimizer .*activations .*It would fit .* --set train.micro_batch=.*"));
  EXPECT_FALSE(std::filesystem::exists(run / "metrics.jsonl"));
}

}  // namespace
}  // namespace quaver::test
