// Which GEMMs run in which type, and how near each type comes to FP32.
#include <fmt/format.h>

#include <cmath>

#include "kernels/devices/devices.h"
#include "tests/training/guest_device.h"
#include "tests/training/tolerances.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

using testing::Each;
using testing::Pair;
using testing::SizeIs;

// For each linear layer's weight, its fprop, dgrad and wgrad in turn: 8 if that GEMM reads FP8, w if it
// reads a wide type, and - if it does not run.
std::map<std::string, std::string> gemms_of(const Settings& settings) {
  const std::unique_ptr<Device> cpu = make_cpu_device();
  cpu->reserve(8 << 20);
  struct Seen {
    std::byte* b;
    std::byte* out;
    bool transposed;
    bool fp8;
  };
  std::vector<Seen> seen;
  const auto note = [&](const Gemm& gemm) {
    seen.push_back({gemm.b.data.data, gemm.out.data, gemm.b.transposed, !is_wide(gemm.a.data.dtype)});
  };
  const auto watch = [&](const Op& op) {
    std::visit(
        [&](const auto& concrete) {
          if constexpr (requires { concrete.gemm; }) note(concrete.gemm);
        },
        op);
    if (const auto* gemm = std::get_if<Gemm>(&op)) note(*gemm);
  };
  const Trial trial(Settings{"fp8.enabled=true", "precision.dtype=bf16"} + settings,
                    std::make_unique<GuestDevice>(*cpu, true, watch));
  trial.train(1);

  std::map<std::string, std::string> gemms;
  for (const Parameter& weight : trial.parameters()) {
    for (const Seen& gemm : seen) {
      const auto reads = [&](const GemmInput& form) {
        return gemm.b == form.data.data && gemm.transposed == form.transposed;
      };
      const PerGemm roles = {reads(weight.compute.by_rows(gemm.fp8)),
                             reads(weight.compute.by_columns(gemm.fp8)), gemm.out == weight.grad.data};
      for (const GemmRole role : {kFprop, kDgrad, kWgrad}) {
        if (roles[role]) gemms.try_emplace(weight.name, "---").first->second[role] = gemm.fp8 ? '8' : 'w';
      }
    }
  }
  int64_t wgrads = 0;
  for (const auto& [name, roles] : gemms) wgrads += roles[kWgrad] != '-' ? 1 : 0;
  // Two passes, if the first calibrates; no GEMM goes unrecognised.
  EXPECT_EQ(std::ssize(seen), (2 * std::ssize(gemms) + wgrads) * (trial.scales().delayed() ? 2 : 1));
  return gemms;
}

auto all_run_as(std::size_t linears, const std::string& roles) {
  return testing::AllOf(SizeIs(linears), Each(Pair(testing::_, roles)));
}

TEST(Gemms, AllThreeOfEveryLinearLayerAreFp8) {
  for (const std::string recipe : {"delayed", "current", "blockwise"})
    EXPECT_THAT(gemms_of({"fp8.recipe=" + recipe}), all_run_as(9, "888")) << recipe;
  EXPECT_THAT(gemms_of({"model.family=llama"}), all_run_as(9, "888"));
  EXPECT_THAT(gemms_of({"model.family=bert"}), all_run_as(10, "888"));
  EXPECT_THAT(gemms_of({"model.family=t5"}), all_run_as(23, "888"));
  EXPECT_THAT(gemms_of({"fp8.enabled=false"}), all_run_as(9, "www"));
}

TEST(Gemms, AnyOfTheThreeCanStayWide) {
  const Pass exact = Trial({}).pass();
  for (const std::string roles : {"w88", "8w8", "88w", "ww8", "w8w", "8ww", "www"}) {
    SCOPED_TRACE(roles);
    const Settings override = {fmt::format("fp8.override_linear_precision=[{}, {}, {}]", roles[0] == 'w',
                                           roles[1] == 'w', roles[2] == 'w')};
    EXPECT_THAT(gemms_of(override), all_run_as(9, roles));
    const Pass actual = Trial(override + Settings{"fp8.enabled=true"}).pass();
    expect_close(actual.gradients, exact.gradients, roles == "www" ? 0 : kFp8.gradient);
    EXPECT_EQ(actual.loss == exact.loss, roles[kFprop] == 'w');
  }
}

// With a large bias before the GELU, which must not be added twice when its slope is taken.
TEST(Gemms, AWideWgradChangesOnlyTheMatricesGradients) {
  const auto gradients = [](const Settings& settings) {
    const Trial trial(settings + Settings{"fp8.enabled=true", "model.tied=false"});
    trial.multiply("*.up.bias", 10);
    return trial.pass().gradients;
  };
  const Values fp8 = gradients({});
  for (const auto& [name, values] : gradients({"fp8.override_linear_precision=[false, false, true]"})) {
    const bool from_wgrad =
        name.ends_with(".weight") && !name.starts_with("embedding") && !name.ends_with("norm.weight");
    EXPECT_EQ(values != fp8.at(name), from_wgrad) << name;
  }
}

TEST(Gemms, TheFirstAndLastLayersOfEachStackCanStayWide) {
  const auto gemms =
      gemms_of({"model.family=t5", "model.layers=4", "fp8.first_wide_layers=1", "fp8.last_wide_layers=2"});
  ASSERT_THAT(gemms, SizeIs(45));
  for (const auto& [name, roles] : gemms)
    EXPECT_EQ(roles, name == "head.weight" || name.find(".1.") != std::string::npos ? "888" : "www") << name;
}

TEST(Gemms, TheHeadCanStayWide) {
  for (const auto& [family, linears] : {std::pair{"gpt", 9}, {"bert", 10}, {"llama", 9}}) {
    const auto gemms = gemms_of({std::string("model.family=") + family, "fp8.head=false"});
    ASSERT_THAT(gemms, SizeIs(linears));
    for (const auto& [name, roles] : gemms)
      EXPECT_EQ(roles, name.starts_with("layers.") ? "888" : "www") << name;
  }
}

TEST(Frozen, WeightsRunNoWgrad) {
  const auto gemms = gemms_of({"model.freeze=[layers.1.*, embedding.tokens.*]"});
  ASSERT_THAT(gemms, SizeIs(9));
  for (const auto& [name, roles] : gemms)
    EXPECT_EQ(roles, name.starts_with("layers.0.") ? "888" : "88-") << name;
}

TEST(Frozen, ALayerPassesTheSameGradientDownAndNeverChanges) {
  for (const Settings& settings : {Settings{}, Settings{"fp8.enabled=true", "precision.dtype=bf16"},
                                   Settings{"fp8.enabled=true", "fp8.recipe=blockwise"}}) {
    SCOPED_TRACE(testing::PrintToString(settings));
    const Trial frozen(settings + Settings{"model.freeze=layers.1.*"});
    Values expected = Trial(settings).pass().gradients;
    std::erase_if(expected, [](const auto& entry) { return entry.first.starts_with("layers.1."); });
    expect_close(frozen.pass().gradients, expected, 0);

    const Values before = frozen.weights();
    frozen.train(2);
    for (const auto& [name, values] : frozen.weights())
      EXPECT_EQ(values == before.at(name), name.starts_with("layers.1.")) << name;
    if (frozen.scales().delayed()) {
      EXPECT_GT(frozen.state().at("layers.1.mlp.down.grad history").back(), 0);
    }
  }
}

using EachFamily = testing::TestWithParam<Variant>;

TEST_P(EachFamily, IsNearFp32InEveryType) {
  const Settings model = smooth(GetParam()) + Settings{"model.layers=1", "model.init_std=0.1",
                                                       "model.dropout=0.1", "data.sequence=64"};
  const Pass exact = Trial(model).pass();
  const auto expect_near = [&](const Settings& precision, Tolerance tolerance) {
    SCOPED_TRACE(testing::PrintToString(precision));
    const Pass actual = Trial(model + precision).pass();
    EXPECT_NEAR(actual.loss, exact.loss, tolerance.loss * exact.loss);
    expect_close(actual.gradients, exact.gradients, tolerance.gradient);
  };
  expect_near({"precision.dtype=bf16"}, kBf16);
  expect_near({"precision.dtype=fp16", "precision.loss_scale=1024"}, kFp16);
  for (const std::string recipe : {"delayed", "current", "blockwise"})
    expect_near({"precision.dtype=bf16", "fp8.enabled=true", "fp8.recipe=" + recipe}, kFp8);
}

// A gradient may be 30% off in FP8, which would hide a wrong scale or a lost term. Those show in its slope.
TEST_P(EachFamily, Fp8GradientsHaveTheSlopeOfFp32) {
  // All tokens share the roundings of the weights, and that of a target's gradient, which is near one over
  // the number of targets. So it takes several models, with different numbers, to average them out.
  const LayerSpec layer = tiny_config(GetParam().settings).model.layer;
  const int models = layer.qk_norm && !layer.qk_norm_whole ? kSlopeModelsWithHeadNorms : kSlopeModels;
  const auto gradients = [&](const Settings& precision) {
    Values all;
    for (int seed = 1; seed <= models; ++seed) {
      const Trial trial(smooth(GetParam()) + precision +
                        Settings{"model.layers=1", "model.init_std=0.1", "model.dropout=0.1",
                                 "data.sequence=32", fmt::format("run.seed={}", seed)});
      Batch batch = trial.batch(seed);
      std::fill_n(batch.targets.begin(), std::ssize(batch.targets) * seed / (2 * models), kNoTarget);
      for (const auto& [name, values] : trial.pass(batch).gradients)
        all[name].insert(all[name].end(), values.begin(), values.end());
    }
    return all;
  };
  const Values exact = gradients({});
  ASSERT_FALSE(exact.empty());
  for (const std::string recipe : {"delayed", "current", "blockwise"}) {
    const Values actual = gradients({"precision.dtype=bf16", "fp8.enabled=true", "fp8.recipe=" + recipe});
    for (const auto& [name, values] : exact)
      EXPECT_NEAR(slope(actual.at(name), values), 1, kFp8Slope) << name << " under " << recipe;
  }
}

INSTANTIATE_TEST_SUITE_P(, EachFamily, testing::ValuesIn(families()), testing::PrintToStringParamName());

TEST(LossScaling, AnOverflowSkipsTheStepAndHalvesTheScaleUntilItFits) {
  for (const std::string fp8 : {"false", "true"}) {
    SCOPED_TRACE("fp8 " + fp8);
    const Trial trial({"precision.dtype=fp16", "precision.loss_scale=16777216", "fp8.enabled=" + fp8});
    const Values before = trial.weights();
    const Batch batch = trial.batch();
    StepState state = trial.learner().train(batch);
    ASSERT_EQ(state.skipped, 1);
    for (; state.skipped != 0 && state.step < 20; state = trial.learner().train(batch)) {
      EXPECT_EQ(state.loss_scale, std::ldexp(1.0F, 24 - state.step));
      expect_close(trial.weights(), before, 0);
    }
    ASSERT_EQ(state.updates, 1);
    const float norm = Trial({}).train(1)[1];
    EXPECT_NEAR(state.grad_norm, norm, (fp8 == "true" ? 0.1 : kFp16.gradient) * norm);
  }
}

TEST(LossScaling, KeepsGradientsThatFp16WouldFlush) {
  const auto gradient = [](const Settings& settings) {
    const Trial trial(settings);
    trial.multiply("norm.weight", 1e-3F);
    trial.multiply("layers.1.mlp.down.weight", 1e-2F);
    return trial.pass().gradients.at("layers.1.mlp.up.weight");
  };
  const std::vector<float> exact = gradient({});
  EXPECT_LT(relative_error(gradient({"precision.dtype=fp16"}), exact), kFp16.gradient);
  EXPECT_GT(relative_error(gradient({"precision.dtype=fp16", "precision.loss_scale=1"}), exact), 0.1);
}

}  // namespace
}  // namespace quaver::test
