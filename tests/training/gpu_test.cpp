// Whole models on the GPU: against the CPU, and against themselves.
#include "tests/support/gpu.h"

#include "kernels/devices/devices.h"
#include "tests/training/guest_device.h"
#include "tests/training/tolerances.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

// Whole tiles, so that the fused kernels run, and two micro-batches. Cases share attention shapes.
Settings sized(const Settings& settings) {
  return Settings{"model.hidden=128",  "model.ffn=256", "model.init_std=0.06",  "model.dropout=0.1",
                  "data.sequence=128", "train.batch=4", "train.head_chunk=128", "precision.dtype=bf16"} +
         settings;
}

// T5 has two stacks, so one layer in each makes it as deep as the others.
Settings sized(const Variant& family, const Settings& settings) {
  const Settings depth = family.name.starts_with("t5") ? Settings{"model.layers=1"} : Settings{};
  return sized(family.settings + depth + settings);
}

class Gpu : public testing::Test {
 protected:
  void SetUp() override { QUAVER_NEED_GPU(); }

  void open(bool deterministic) {
    gpu_ = make_cuda_device({.deterministic = deterministic});
    gpu_->reserve(512 << 20);
  }

  Trial on_gpu(const Settings& settings, bool graphs = true) {
    const Settings mode = {gpu_->options().deterministic ? "run.deterministic=true"
                                                         : "run.deterministic=false"};
    return Trial(settings + mode, std::make_unique<GuestDevice>(*gpu_, graphs));
  }

  void expect_as_on_cpu(const Settings& settings, Tolerance tolerance) {
    SCOPED_TRACE(testing::PrintToString(settings));
    const Pass expected = Trial(settings).pass();
    const Pass actual = on_gpu(settings).pass();
    EXPECT_NEAR(actual.loss, expected.loss, tolerance.loss * expected.loss);
    expect_close(actual.gradients, expected.gradients, tolerance.gradient);
  }

 private:
  std::unique_ptr<Device> gpu_;
};

// cuDNN draws an attention mask of its own, so only FP32, which does not use it, has attention dropout.
TEST_F(Gpu, LossAndGradientsAgreeWithTheCpu) {
  open(false);
  for (const Variant& family : families()) {
    expect_as_on_cpu(sized(family, {"precision.dtype=fp32", "model.attention_dropout=0.1"}), kFp32);
    expect_as_on_cpu(sized(family, smooth(family)), kBf16);
    expect_as_on_cpu(sized(family, smooth(family) + Settings{"fp8.enabled=true"}), kFp8);
  }
  for (const std::string option :
       {"fp8.recipe=current", "fp8.recipe=blockwise", "fp8.format=e4m3",
        "fp8.override_linear_precision=[false, false, true]", "optimizer.level=O2"}) {
    expect_as_on_cpu(sized({"fp8.enabled=true", option}), kFp8);
  }
  const Settings fp16 = sized({"precision.dtype=fp16", "precision.loss_scale=4096"});
  expect_as_on_cpu(fp16, kFp16);
  expect_as_on_cpu(fp16 + Settings{"fp8.enabled=true"}, kFp8);

  const Settings awkward = sized({"model.hidden=72", "model.heads=3", "model.ffn=712", "model.vocab=1001",
                                  "data.sequence=17", "train.batch=6", "train.micro_batch=3"});
  expect_as_on_cpu(awkward + Settings{"precision.dtype=fp32"}, kFp32);
  expect_as_on_cpu(awkward, kBf16);
  // These widths run in FP8, with a number of tokens that needs padding.
  for (const std::string recipe : {"delayed", "blockwise"}) {
    expect_as_on_cpu(awkward + Settings{"model.hidden=80", "model.heads=4", "model.ffn=176",
                                        "fp8.enabled=true", "fp8.recipe=" + recipe},
                     kFp8);
  }
}

// Several steps, so that the optimizer and the updated scales count too.
TEST_F(Gpu, TrainingFollowsTheCpu) {
  open(false);
  const Settings settings = sized({"precision.dtype=fp32", "optimizer.lr=3e-3"});
  const auto expect_same_course = [&](const Settings& more, Tolerance tolerance) {
    SCOPED_TRACE(testing::PrintToString(more));
    const Trial cpu(settings + more);
    const Trial gpu = on_gpu(settings + more);
    const Batch batch = cpu.batch();
    std::vector<float> losses;
    for (int step = 0; step < 4; ++step) {
      const StepState expected = cpu.learner().train(batch);
      const StepState actual = gpu.learner().train(batch);
      EXPECT_NEAR(actual.loss, expected.loss, tolerance.loss * expected.loss) << "step " << step;
      EXPECT_NEAR(actual.grad_norm, expected.grad_norm, tolerance.gradient * expected.grad_norm);
      losses.push_back(actual.loss);
    }
    EXPECT_LT(losses.back(), 0.9 * losses.front());
  };
  expect_same_course({}, kFp32);
  for (const std::string level : {"O0", "O1", "O2"})
    expect_same_course({"fp8.enabled=true", "optimizer.level=" + level}, kFp8);
}

TEST_F(Gpu, NeitherGraphsNorRecomputeChangeABitOfADeterministicRun) {
  open(true);
  const std::vector<Settings> cases = {
      {},
      {"fp8.enabled=false", "model.drop_path=0.2"},
      {"fp8.recipe=blockwise", "optimizer.level=O2"},
      {"model.family=llama", "fp8.recipe=current"},
      {"model.family=bert"},
      {"model.family=t5", "model.layers=1"},
      {"model.family=t5", "model.layers=1", "precision.dtype=fp32"},
  };
  for (const Settings& own : cases) {
    SCOPED_TRACE(testing::PrintToString(own));
    const Settings settings = sized({"fp8.enabled=true", "model.attention_dropout=0.1"}) + own;
    constexpr int64_t kSteps = 4;  // the second records the optimizer's graph
    const Trial first = on_gpu(settings);
    const std::vector<float> figures = first.train(kSteps);
    ASSERT_EQ(first.learner().state().updates, kSteps);
    const auto expect_same = [&](const char* what, const Trial& other) {
      SCOPED_TRACE(what);
      EXPECT_EQ(other.train(kSteps), figures);
      expect_close(other.state(), first.state(), 0);
    };
    expect_same("again", on_gpu(settings));
    expect_same("without graphs", on_gpu(settings, false));
    expect_same("selective recompute", on_gpu(settings + Settings{"train.recompute=selective"}));
    expect_same("full recompute", on_gpu(settings + Settings{"train.recompute=full"}));
    if (own.empty())
      expect_same("on a new device", Trial(settings + Settings{"run.device=cuda", "run.deterministic=true"}));
  }
}

// In one chunk, the last sample's logits lie past element 2^32. Heads of width 20 need no attention plan.
TEST_F(Gpu, TheLastOf33LongSamplesHasTheLossThatItHasAlone) {
  constexpr int64_t kSequence = 1024;
  const Settings model =
      sized({"run.device=cuda", "model.layers=1", "model.heads=4", "model.head_dim=20", "model.vocab=128256",
             "model.dropout=0", "data.sequence=1024", "train.head_chunk=33792"});
  // Scales of 1 do not depend on the other samples.
  for (const auto& [precision, tolerance] :
       {std::pair{Settings{}, kBf16}, std::pair{Settings{"fp8.enabled=true", "fp8.calibrate=false"}, kFp8}}) {
    SCOPED_TRACE(testing::PrintToString(precision));
    const Trial alone(model + precision + Settings{"train.batch=1", "train.micro_batch=1"});
    const Batch last = alone.batch(1);
    const Pass expected = alone.pass(last);

    const Trial together(model + precision + Settings{"train.batch=33", "train.micro_batch=33"});
    Batch batch = together.batch();
    std::fill(batch.targets.begin(), batch.targets.end(), kNoTarget);
    std::copy(last.tokens.begin(), last.tokens.end(), batch.tokens.end() - kSequence);
    std::copy(last.targets.begin(), last.targets.end(), batch.targets.end() - kSequence);
    const Pass actual = together.pass(batch);
    // Logits have a deviation of 0.7, so those of other rows would move the mean by about 0.03.
    EXPECT_NEAR(actual.loss, expected.loss, 0.003);
    expect_close(actual.gradients, expected.gradients, tolerance.gradient);
  }
}

}  // namespace
}  // namespace quaver::test
