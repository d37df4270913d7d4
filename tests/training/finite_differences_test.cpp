// Every hand-written backward pass against the slope of the loss, in FP32 with all dropouts on.
#include <cmath>

#include "core/random.h"
#include "tests/support/support.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

using Floats = std::vector<float>;

double dot(const Floats& a, const Floats& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

class Slopes {
 public:
  explicit Slopes(const Settings& settings)
      : trial_(Settings{"model.hidden=16", "model.ffn=24", "model.init_std=0.25", "data.sequence=8",
                        "train.batch=3", "train.micro_batch=3", "model.dropout=0.1",
                        "model.attention_dropout=0.1", "model.activation_dropout=0.1"} +
               settings),
        batch_(trial_.batch()) {}

  void expect_all_to_match() const {
    std::vector<std::pair<Tensor, Floats>> parts;
    std::vector<std::string> names;
    trial_.learner().accumulate(batch_);
    for (const Parameter& parameter : trial_.parameters()) {
      for (const Part& part : parameter.parts) {
        names.push_back(part.name);
        parts.emplace_back(parameter.slice(parameter.master, part),
                           trial_.device().read_floats(parameter.slice(parameter.grad, part)));
      }
    }
    for (std::size_t i = 0; i < parts.size(); ++i) expect_match(names[i], parts[i].first, parts[i].second);
  }

 private:
  // The loss is good to about 3e-7, which is divided by the longest step.
  static constexpr double kNoise = 3e-5;

  // The slope along the gradient shows a wrong size, and that along a random direction a missing term.
  void expect_match(const std::string& name, const Tensor& weights, const Floats& gradient) const {
    SCOPED_TRACE(name);
    const double length = std::sqrt(dot(gradient, gradient));
    // Softmax ignores a shift that all keys share.
    if (!name.ends_with(".k.bias")) {
      ASSERT_GT(length, 10 * kNoise);
      expect_slope(weights, gradient, length, 0.005 * length + kNoise);
    }
    Floats signs(gradient.size());
    for (std::size_t i = 0; i < signs.size(); ++i) signs[i] = random_u64(key_for(3, name), 0, i) % 2 ? 1 : -1;
    const double root = std::sqrt(signs.size());
    expect_slope(weights, signs, dot(gradient, signs) / root, 0.02 * length / root + kNoise);
  }

  // A shorter step removes the error from curvature and from ReLU's corner, and leaves a wrong gradient's.
  void expect_slope(const Tensor& weights, const Floats& direction, double expected, double tolerance) const {
    double found = 0;
    for (const double step : {1e-2, 2e-3, 4e-4}) {
      found = slope(weights, direction, step);
      if (std::abs(found - expected) <= tolerance) break;
    }
    EXPECT_NEAR(found, expected, tolerance);
  }

  double slope(const Tensor& weights, const Floats& direction, double step) const {
    const Floats original = trial_.device().read_floats(weights);
    const double factor = step / std::sqrt(dot(direction, direction));
    const auto loss_at = [&](double distance) {
      Floats moved = original;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += static_cast<float>(distance * direction[i]);
      trial_.device().write_floats(weights, moved);
      trial_.learner().weights_changed();
      trial_.learner().restore_state({});
      trial_.learner().accumulate(batch_);
      return trial_.learner().state().loss_sum / static_cast<double>(count_targets(batch_));
    };
    const double rise = loss_at(factor) - loss_at(-factor);
    trial_.device().write_floats(weights, original);
    return rise / (2 * step);
  }

  Trial trial_;
  Batch batch_;
};

using FiniteDifferences = testing::TestWithParam<Variant>;

TEST_P(FiniteDifferences, MatchEveryGradient) { Slopes(GetParam().settings).expect_all_to_match(); }

INSTANTIATE_TEST_SUITE_P(Family, FiniteDifferences, testing::ValuesIn(families()),
                         testing::PrintToStringParamName());

Settings decoder_with(const Settings& settings) {
  return Settings{"model.family=t5", "model.layers=1", "model.norm=layer", "model.bias=true",
                  "model.gated=false"} +
         settings;
}

INSTANTIATE_TEST_SUITE_P(
    Option, FiniteDifferences,
    testing::Values(
        Variant{"residual_post_norm", {"model.residual_post_norm=true"}},
        Variant{"output_norm", {"model.output_norm=true"}},
        Variant{"post_norm", {"model.residual_post_norm=true", "model.output_norm=true"}},
        Variant{"decoder_residual_post_norm", decoder_with({"model.residual_post_norm=true"})},
        Variant{"decoder_output_norm", decoder_with({"model.output_norm=true"})},
        Variant{"decoder_drop_path", decoder_with({"model.drop_path=0.3", "model.kv_heads=1"})},
        Variant{"kv_channels_and_no_mask", {"model.kv_channels=5", "model.mask=none"}},
        Variant{"drop_path_and_fused_qkv", {"model.drop_path=0.3", "model.fuse_qkv_params=true"}},
        Variant{"no_dropout", {"model.dropout=0", "model.attention_dropout=0", "model.activation_dropout=0"}},
        Variant{"gated_with_biases", {"model.gated=true", "model.activation=gelu_erf"}},
        Variant{"isolated_rotary", {"model.family=llama", "data.isolate=true"}},
        Variant{"isolated_learned", {"data.isolate=true", "model.layers=1"}},
        Variant{"pre_norm_bert",
                {"model.family=bert", "model.residual_post_norm=false", "model.output_norm=false"}},
        Variant{"qk_norm_without_rotation", {"model.qk_norm=true", "train.recompute=full"}},
        Variant{"branch_norms", {"model.branch_norm=true", "model.input_norm=false"}},
        Variant{"parallel_branch_norms",
                {"model.branch_norm=true", "model.parallel_branches=true", "model.drop_path=0.3"}},
        Variant{"window_and_yarn",
                {"model.family=smollm3", "model.window=3", "model.rotary_layers=[true, false]",
                 "model.rope_scaling=yarn", "model.rope_factor=4"}},
        Variant{"position_offset",
                {"model.family=roberta", "model.position_offset=2", "model.token_types=2", "model.layers=1"}},
        Variant{"head_in_chunks", {"train.head_chunk=16", "model.layers=1", "model.tied=false"}}),
    testing::PrintToStringParamName());

TEST(FiniteDifferencesUnderAMask, WithAQueryThatSeesNothing) {
  const TempFolder folder;
  const std::string mask = folder.write(
      "mask.txt", "01101001\n00110100\n11111111\n10010110\n01000011\n11100001\n00001111\n10101010\n");
  Slopes({"model.mask=arbitrary", "model.mask_file=" + mask}).expect_all_to_match();
}

}  // namespace
}  // namespace quaver::test
