// FP8 scales over the steps of a whole model, on good days and bad.
#include <cmath>

#include "core/error.h"
#include "engine/training/scale_monitor.h"
#include "kernels/devices/devices.h"
#include "tests/support/support.h"
#include "tests/training/bad_days.h"
#include "tests/training/guest_device.h"
#include "tests/training/tolerances.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::vector<float>;

class EachRecipe : public testing::TestWithParam<Variant> {
 protected:
  static Settings settings(const Settings& more = {}) {
    return Settings{"fp8.enabled=true", "model.family=llama"} + GetParam().settings + more;
  }
};

// A model in which the gradient of the first QKV's output can be changed just before it is cast. That layer
// has no bias, so the cast is its only reader.
class Tampered {
 public:
  static constexpr const char* kTensor = "layers.0.attention.qkv.grad";

  explicit Tampered(const Settings& settings)
      : cpu_(reserved_cpu()),
        trial_(settings, std::make_unique<GuestDevice>(*cpu_, true, [this](const Op& op) { watch(op); })) {
    const std::vector<std::string>& names = trial_.scales().names();
    slot_ = trial_.scales().slots().row(std::find(names.begin(), names.end(), kTensor) - names.begin());
  }

  const Trial& trial() const { return trial_; }
  void change_once(std::function<void(Floats&)> change) { change_ = std::move(change); }

 private:
  static std::unique_ptr<Device> reserved_cpu() {
    std::unique_ptr<Device> cpu = make_cpu_device();
    cpu->reserve(8 << 20);
    return cpu;
  }

  void watch(const Op& op) {
    if (const auto* cast = std::get_if<Cast>(&op)) {
      change(cast->x, cast->y.slot);
      last_cast_ = cast->x;
      last_cast_.owner = nullptr;  // which would keep it in the arena
    }
    // Under current scaling the cast before has found the amax, which is then found again.
    const auto* measure = std::get_if<MeasureScale>(&op);
    if (measure != nullptr && change(last_cast_, measure->watcher)) {
      cpu_->run(Zero{measure->slot});
      cpu_->run(Cast{last_cast_, {.slot = measure->slot}});
    }
    if (const auto* blocks = std::get_if<BlockCast>(&op)) change(blocks->x, blocks->watcher);
  }

  bool change(const Tensor& x, const Tensor& slot) {
    if (!change_ || slot.data != slot_) return false;
    Floats values = cpu_->read_floats(x);
    std::exchange(change_, {})(values);
    cpu_->write_floats(x, values);
    return true;
  }

  std::function<void(Floats&)> change_;
  std::byte* slot_ = nullptr;
  Tensor last_cast_;
  std::unique_ptr<Device> cpu_;
  Trial trial_;
};

// A cast turns infinity into the largest code, so only the amax can tell.
TEST_P(EachRecipe, ANonFiniteGradientSkipsTheStepAndLeavesNoTrace) {
  Tampered model(settings());
  const Trial& trial = model.trial();
  trial.train(2);
  const Values before = trial.state();
  int32_t skipped = 0;
  const auto expect_skip = [&] {
    const StepState state = trial.learner().train(trial.batch());
    EXPECT_EQ(state.skipped_in_a_row, ++skipped);
    EXPECT_EQ(state.updates, 2);
    expect_close(trial.state(), before, 0);
  };
  for (const float poison : {NAN, -NAN, INFINITY, -INFINITY}) {
    model.change_once([&](Floats& values) { values[40] = poison; });
    expect_skip();
    trial.device().write_floats(
        trial.parameter("layers.1.mlp.down.weight").grad.row_range(3, 1).col_range(0, 1), {poison});
    expect_skip();
  }
  const Trial clean(settings());
  clean.train(2);
  const StepState recovered = trial.learner().train(trial.batch(2));
  EXPECT_THAT(clean.train(1), ElementsAre(recovered.loss, recovered.grad_norm));
  EXPECT_EQ(recovered.skipped_in_a_row, 0);
}

TEST_P(EachRecipe, AGradient100TimesLargerIsNamedIfItClips) {
  Tampered model(settings());
  const Trial& trial = model.trial();
  const CapturedLog log;
  ScaleMonitor monitor(trial.device(), trial.scales());
  for (int64_t step = 1; step <= 3; ++step) {
    trial.train(1);
    monitor.observe(step);
  }
  EXPECT_EQ(log.text(), "");

  Floats expected = trial.pass().gradients.at("layers.0.attention.v.weight");
  const auto enlarge = [](Floats& values) {
    for (float& value : values) value *= 100;
  };
  enlarge(expected);
  model.change_once(enlarge);
  const double error = relative_error(trial.pass().gradients.at("layers.0.attention.v.weight"), expected);
  model.change_once(enlarge);
  trial.train(1);
  monitor.observe(4);
  if (trial.scales().delayed()) {
    EXPECT_GT(error, 0.5);
    EXPECT_THAT(log.text(), HasSubstr(std::string("step 4: ") + Tampered::kTensor + " clipped"));
  } else {
    EXPECT_LT(error, 0.08);  // at most two roundings to E5M2
    EXPECT_EQ(log.text(), "");
  }
}

TEST_P(EachRecipe, ADegenerateAmaxLeavesEveryScaleUsable) {
  for (const float factor : {0.0F, 1e-39F}) {
    SCOPED_TRACE(factor);
    const Trial trial(settings());
    trial.multiply("layers.0.mlp.down.weight", factor);
    trial.multiply("layers.1.attention.norm.weight", factor);
    expect_steps_with_usable_scales(trial);
  }
}

TEST_P(EachRecipe, EvaluationChangesNoState) {
  const Trial evaluated(settings({"model.dropout=0.1"}));
  const Trial undisturbed(settings({"model.dropout=0.1"}));
  for (int step = 0; step < 3; ++step) {
    const Values before = evaluated.state();
    evaluated.learner().summed_loss(evaluated.batch(50));
    evaluated.learner().logits(evaluated.batch(51), 0);
    expect_close(evaluated.state(), before, 0);
    EXPECT_EQ(evaluated.train(1), undisturbed.train(1));
  }
}

Pass cold_start(const Settings& settings) {
  const Trial trial(Settings{"model.family=llama", "precision.dtype=bf16"} + settings);
  make_foreign(trial);
  return trial.pass();
}

TEST_P(EachRecipe, TheFirstStepOfForeignWeightsIsCloseToBf16) {
  const Pass expected = cold_start({});
  const Pass actual = cold_start(settings());
  EXPECT_NEAR(actual.loss, expected.loss, kFp8.loss * expected.loss);
  expect_close(actual.gradients, expected.gradients, kFp8.gradient);
}

INSTANTIATE_TEST_SUITE_P(, EachRecipe,
                         testing::Values(Variant{"delayed", {}},
                                         Variant{"delayed_pow2",
                                                 {"fp8.scaling_factor_compute_algo=pow2", "fp8.margin=1"}},
                                         Variant{"current", {"fp8.recipe=current"}},
                                         Variant{"blockwise", {"fp8.recipe=blockwise"}}),
                         testing::PrintToStringParamName());

TEST(Calibration, WithoutItForeignWeightsLoseTheirGradients) {
  const std::string name = "layers.0.mlp.down.weight";
  const Pass cold = cold_start({"fp8.enabled=true", "fp8.calibrate=false"});
  EXPECT_GT(relative_error(cold.gradients.at(name), cold_start({}).gradients.at(name)), 0.9);
}

TEST(DelayedScales, ComeFromTheLargestAmaxOfAStepsMicroBatches) {
  // At scale 1 a sample's values do not depend on the others, so the first input's amax is the batch's.
  const Settings settings = {"fp8.enabled=true", "fp8.calibrate=false", "train.batch=4"};
  const Trial whole(settings + Settings{"train.micro_batch=4"});
  const Trial pieces(settings + Settings{"train.micro_batch=1"});
  whole.train(1);
  pieces.train(1);
  const std::string name = "layers.0.attention.qkv.input";
  const float amax = whole.state().at(name + " history").back();
  EXPECT_THAT(pieces.state().at(name + " history"), ElementsAre(0, 0, 0, amax));
  EXPECT_FLOAT_EQ(pieces.state().at(name + " scale")[0], 448 / amax);
}

TEST(CurrentScales, AreExactOrPowersOfTwo) {
  const auto slot_under = [](const std::string& rule) {
    const Trial trial({"fp8.enabled=true", "fp8.recipe=current", "fp8.scaling_factor_compute_algo=" + rule});
    const ScaleTable::Id id = trial.parameter("layers.0.mlp.up.weight").scale.value_or(0);
    return trial.device().fetch<ScaleSlot>(trial.scales().slots())[id];
  };
  const ScaleSlot exact = slot_under("exact");
  EXPECT_FLOAT_EQ(exact.scale, 448 / exact.amax);
  EXPECT_EQ(slot_under("pow2").scale, std::exp2(std::floor(std::log2(exact.scale))));
}

// The scale of one gradient, in E5M2, after each of the amaxes.
Floats hooked_scales(const ScaleHooks& hooks, const Floats& amaxes, int interval = 1) {
  const std::unique_ptr<Device> cpu = make_cpu_device();
  cpu->reserve(1 << 16);
  ScaleTable table({.interval = interval, .amax_history_len = 3}, hooks);
  table.track("linear", TensorRole::grad);
  table.allocate(*cpu);
  Floats scales;
  for (const float amax : amaxes) {
    ScaleSlot slot = cpu->fetch<ScaleSlot>(table.slots())[0];
    slot.amax = amax;
    cpu->upload(table.slots(), &slot);
    table.update(*cpu, cpu->place(StepState{.updates = static_cast<int32_t>(scales.size()) + 1}));
    slot = cpu->fetch<ScaleSlot>(table.slots())[0];
    EXPECT_EQ(slot.scale_inv, 1 / slot.scale);
    scales.push_back(slot.scale);
  }
  return scales;
}

TEST(Hooks, AnAmaxRuleSeesTheWindowNewestFirst) {
  std::vector<Floats> windows;
  const ScaleHooks second_newest{.amax = [&](std::span<const float> window) {
    windows.emplace_back(window.begin(), window.end());
    return window[1];
  }};
  EXPECT_THAT(hooked_scales(second_newest, {2, 8, 0, 1, 4}), ElementsAre(1, 28672, 28672, 7168, 57344));
  EXPECT_THAT(windows, ElementsAre(Floats{2, 0, 0}, Floats{8, 2, 0}, Floats{1, 8, 2}, Floats{4, 1, 8}));
}

TEST(Hooks, AScaleRuleGetsTheChosenAmaxTheOldScaleAndTheTypesRange) {
  std::vector<Floats> calls;
  const ScaleHooks tripled{.scale = [&](float amax, float scale, float largest) {
    calls.push_back({amax, scale, largest});
    return 3 * scale;
  }};
  EXPECT_THAT(hooked_scales(tripled, {8, 2, INFINITY}), ElementsAre(3, 9, 9));
  EXPECT_THAT(calls, ElementsAre(Floats{8, 1, 57344}, Floats{8, 3, 57344}));
  EXPECT_THAT(hooked_scales(tripled, {1, 1, 1, 1}, 2), ElementsAre(1, 3, 3, 9));
}

TEST(Hooks, AnUnusableScaleIsAnErrorThatNamesTheTensor) {
  for (const float scale : {0.0F, -1.0F, INFINITY, NAN}) {
    const ScaleHooks hooks{.scale = [&](float, float, float) { return scale; }};
    EXPECT_THAT([&] { hooked_scales(hooks, {1}); }, testing::ThrowsMessage<Error>(HasSubstr("linear.grad")));
  }
}

TEST(Hooks, RuleAWholeModel) {
  const Settings settings = {"fp8.enabled=true"};
  const Trial hooked(settings);
  hooked.scales().set_hooks({.amax = [](std::span<const float> window) { return window[0]; }});
  const Floats figures = hooked.train(5);
  EXPECT_EQ(figures, Trial(settings + Settings{"fp8.amax_compute_algo=most_recent"}).train(5));
  EXPECT_NE(figures, Trial(settings).train(5));
}

}  // namespace
}  // namespace quaver::test
