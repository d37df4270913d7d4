// The CPU's ops against FP64 formulas. Their gradients answer to finite differences in tests/training.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/exponential.h"
#include "tests/kernels/metas.h"

namespace quaver::test {
namespace {

using enum DType;
using Floats = std::vector<float>;

class Formulas : public testing::Test {
 protected:
  static Floats read(const Tensor& tensor) { return cpu_device().read_floats(tensor); }
  OpCase t{cpu_device()};
};

TEST_F(Formulas, Exponential) {
  for (int i = -8700; i <= 8800; ++i) {
    const float x = static_cast<float>(i) / 100;
    ASSERT_NEAR(cpu::exponential(x) / std::exp(double{x}), 1, 3e-7) << x;
  }
  EXPECT_EQ(cpu::exponential(-INFINITY), 0);
  EXPECT_TRUE(std::isnan(cpu::exponential(NAN)));
}

TEST_F(Formulas, Fp8GemmAppliesBothScalesAndTheBias) {
  constexpr int64_t kM = 300, kN = 32, kK = 48;
  const Gemm op{{t.normal(e5m2, kM, kK), false, t.slot(4)},
                {t.normal(e4m3, kN, kK), false, t.slot(0.5)},
                t.output(f32, kM, kN),
                t.normal(f32, 1, kN)};
  t.run(op);
  const Floats a = read(op.a.data), b = read(op.b.data), bias = read(op.bias), out = read(op.out);
  for (int64_t i = 0; i < kM * kN; ++i) {
    const auto row = a.begin() + i / kN * kK;
    ASSERT_NEAR(out[i], std::inner_product(row, row + kK, b.begin() + i % kN * kK, 0.0) / 2 + bias[i % kN],
                1e-5);
  }
}

TEST_F(Formulas, BlockScalesKeepRowsOfVeryDifferentSize) {
  constexpr int64_t kRows = 16, kCols = 256;
  Floats x = read(t.normal(f32, kRows, kCols));
  for (int64_t i = 0; i < kRows * kCols; ++i) x[i] = std::ldexp(x[i], static_cast<int>(i / 128) - 16);
  const BlockCast op{.x = t.floats(f32, kRows, kCols, x),
                     .rows = t.output(e4m3, kRows, kCols),
                     .row_scales = t.output(f32, 2, kRows)};
  t.run(op);
  const Floats codes = read(op.rows), scales = read(op.row_scales);
  for (int64_t i = 0; i < kRows * kCols; ++i) {
    const float scale = scales[i % kCols / 128 * kRows + i / kCols];
    ASSERT_EQ(std::exp2(std::round(std::log2(scale))), scale);
    ASSERT_NEAR(codes[i] * scale, x[i], std::abs(x[i]) / 16 + scale * 0x1p-10);
  }
}

TEST_F(Formulas, ActivationsAndTheirSlopes) {
  const std::pair<Activation, double (*)(double)> formulas[] = {
      {Activation::gelu_tanh,
       [](double z) { return 0.5 * z * (1 + std::tanh(0.79788456 * (z + 0.044715 * z * z * z))); }},
      {Activation::gelu_erf, [](double z) { return 0.5 * z * (1 + std::erf(z / std::sqrt(2.0))); }},
      {Activation::relu, [](double z) { return std::max(z, 0.0); }},
      {Activation::silu, [](double z) { return z / (1 + std::exp(-z)); }}};
  constexpr int64_t kWidth = 500;
  for (const auto& [kind, f] : formulas) {
    const Activate op{
        t.normal(f32, 1, kWidth, 3), t.normal(f32, 1, kWidth), {.wide = t.output(f32, 1, kWidth)}, kind};
    const ActivateGrad grad{
        t.floats(f32, 1, kWidth, Floats(kWidth, 1)), op.x, op.bias, {.wide = t.output(f32, 1, kWidth)}, kind};
    t.run(op);
    t.run(grad);
    const Floats x = read(op.x), bias = read(op.bias), y = read(op.y.wide), slope = read(grad.dx.wide);
    for (int64_t i = 0; i < kWidth; ++i) {
      const double z = x[i] + bias[i];
      ASSERT_NEAR(y[i], f(z), 3e-6);
      ASSERT_NEAR(slope[i], (f(z + 1e-6) - f(z - 1e-6)) / 2e-6, 1e-5);
    }
  }
}

TEST_F(Formulas, Norms) {
  for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
    const AddNorm op{.norm = {kind, 0.5F, t.floats(f32, 1, 4, {1, 2, 3, 4})},
                     .stream = t.floats(f32, 1, 4, {0, 1, 2, 6}),
                     .branch = t.floats(f32, 1, 4, {1, 1, 0, 0}),
                     .bias = t.floats(f32, 1, 4, {0, 0, 1, 0}),
                     .beta = t.floats(f32, 1, 4, {0, 0, 0, 9}),
                     .sum = t.output(f32, 1, 4),
                     .stats = t.output(f32, 1, 2),
                     .y = {.wide = t.output(f32, 1, 4)}};
    t.run(op);
    EXPECT_EQ(read(op.sum), (Floats{1, 2, 3, 6}));
    // The mean is 3, the variance 3.5 and the mean square 12.5.
    const double root = std::sqrt(13.0);
    const std::vector<double> expected =
        kind == NormKind::layer ? std::vector<double>{-1, -1, 0, 15}
                                : std::vector<double>{1 / root, 4 / root, 9 / root, 24 / root + 9};
    for (int i = 0; i < 4; ++i) EXPECT_NEAR(read(op.y.wide)[i], expected[i], 1e-6);
  }
}

TEST_F(Formulas, DropoutKeepsTheMeanAndDropPathTakesWholeSamples) {
  constexpr int64_t kSamples = 2000, kRows = 2, kCols = 24;
  const auto factors = [&](float rate, float path_rate) {
    const Tensor ones = t.floats(f32, kSamples * kRows, kCols, Floats(kSamples * kRows * kCols, 1));
    t.run(Activate{.x = ones,
                   .y = {.wide = ones},
                   .kind = Activation::relu,
                   .dropout = t.dropout(rate, path_rate, kRows)});
    return read(ones);
  };
  const auto share = [](const Floats& values, float wanted) {
    return static_cast<double>(std::count(values.begin(), values.end(), wanted)) /
           static_cast<double>(values.size());
  };
  const Floats elements = factors(0.2F, 0);
  EXPECT_NEAR(share(elements, 0), 0.2, 0.005);
  EXPECT_NEAR(share(elements, 1.25F), 0.8, 0.005);
  const Floats paths = factors(0, 0.5F);
  EXPECT_NEAR(share(paths, 2), 0.5, 0.04);
  for (std::size_t i = 0; i < paths.size(); ++i) ASSERT_EQ(paths[i], paths[i - i % (kRows * kCols)]);
  EXPECT_EQ(share(factors(0, 1), 0), 1);
}

TEST_F(Formulas, CrossEntropyIgnoresPaddingAndRowsWithNoTarget) {
  const float ln2 = std::log(2.0F);
  const CrossEntropy op{t.floats(f32, 2, 4, {0, ln2, 0, 50, 1, 2, 3, 4}),
                        3,
                        t.ints({2, -1}),
                        t.output(f32, 2, 2),
                        {.wide = t.output(f32, 2, 4)},
                        t.batch_state(),
                        t.device().place(StepState{.loss_scale = 8})};
  t.run(op);
  EXPECT_NEAR(t.device().fetch<StepState>(op.state)[0].loss_sum, std::log(4.0), 1e-6);
  const Floats expected = {0.25, 0.5, -0.75, 0, 0, 0, 0, 0};
  for (int i = 0; i < 8; ++i) EXPECT_NEAR(read(op.dlogits.wide)[i], expected[i], 1e-6);
}

TEST_F(Formulas, Schedules) {
  Schedule s{.decay = Decay::cosine, .lr = 1, .min_lr = 0.1, .warmup = 10, .steps = 110, .decay_steps = 20};
  EXPECT_DOUBLE_EQ(learning_rate(s, 1), 0.1);
  EXPECT_DOUBLE_EQ(learning_rate(s, 10), 1);
  EXPECT_NEAR(learning_rate(s, 35), 0.1 + 0.45 * (1 + std::sqrt(0.5)), 1e-12);
  EXPECT_DOUBLE_EQ(learning_rate(s, 110), 0.1);
  s.decay = Decay::linear;
  EXPECT_NEAR(learning_rate(s, 35), 0.775, 1e-12);
  s.decay = Decay::wsd;
  EXPECT_DOUBLE_EQ(learning_rate(s, 90), 1);
  EXPECT_NEAR(learning_rate(s, 100), 0.55, 1e-12);
  s.decay = Decay::constant;
  EXPECT_DOUBLE_EQ(learning_rate(s, 110), 1);
}

// One parameter, with a StepState of its own.
struct Trained : WeightUpdate {
  Tensor state;
};

Trained adamw_of(OpCase& t, DType dtype, const Floats& weights, bool narrow = false) {
  const auto zeros = [&](DType type) {
    return t.floats(type, 1, std::ssize(weights), Floats(weights.size()));
  };
  return {{t.floats(dtype, 1, std::ssize(weights), weights),
           {zeros(f32), narrow ? meta_of(t) : MetaFields{}},
           narrow ? Scaled(zeros(e4m3), meta_of(t)) : zeros(f32),
           narrow ? Scaled(zeros(f16), meta_of(t)) : zeros(f32),
           {},
           {.weight_decay = 0.1F}},
          t.device().place(StepState{})};
}

void take_step(OpCase& t, const Trained& op, Floats grad, const StepRules& rules) {
  grad.resize(op.weight.cols);
  t.device().write_floats(op.grad.payload, grad);
  t.run(SumSquares{op.grad, op.state});
  t.run(FinishStep{op.state, t.batch_state(), {}, rules});
  t.run(AdamW{{op}, op.state});
}

TEST_F(Formulas, NarrowMomentsFollowWideOnesAtAnyGradientSize) {
  constexpr int64_t kWidth = 1024;
  for (const float size : {1e-6F, 1.0F, 1e4F}) {
    const Trained wide = adamw_of(t, f32, Floats(kWidth));
    const Trained narrow = adamw_of(t, f16, Floats(kWidth), true);
    for (int step = 0; step < 200; ++step) {
      Floats grad = read(t.normal(f32, 1, kWidth, size));
      for (int64_t i = 0; i < kWidth; ++i) grad[i] = std::ldexp(grad[i] + size / 2, -static_cast<int>(i % 8));
      for (const Trained& op : {wide, narrow})
        take_step(t, op, grad, StepRules{.schedule = {Decay::constant, 1e-3, 0, 0}});
    }
    const Floats want = read(wide.weight), got = read(narrow.weight);
    const auto dot = [](const Floats& a, const Floats& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    EXPECT_NEAR(dot(got, want) / dot(want, want), 1, 0.005) << size;
    EXPECT_LT(dot(got, got) - 2 * dot(got, want) + dot(want, want), 0.05 * 0.05 * dot(want, want)) << size;
  }
}

TEST_F(Formulas, AdamWWithClipping) {
  const Trained op = adamw_of(t, f32, {1, 0, 0, 0, 0, 0, 0, 0});
  double weight = 1, m = 0, v = 0;
  for (int step = 1; step <= 5; ++step) {
    const double raw = 0.3 * step;  // with the other entry, the norm is 5/3 of it
    take_step(t, op, {static_cast<float>(raw), static_cast<float>(raw * 4 / 3), 0, 0},
              StepRules{.schedule = {Decay::constant, 0.01, 0, 0}, .clip = 1});
    const double grad = std::min(raw, 0.6);
    m = 0.9 * m + 0.1 * grad;
    v = 0.95 * v + 0.05 * grad * grad;
    weight = weight * (1 - 0.01 * 0.1) -
             0.01 * m / (1 - std::pow(0.9, step)) / (std::sqrt(v / (1 - std::pow(0.95, step))) + 1e-8);
    EXPECT_NEAR(read(op.weight)[0], weight, 1e-6);
    EXPECT_NEAR(t.device().fetch<StepState>(op.state)[0].grad_norm, raw * 5 / 3, 1e-6);
  }
}

TEST_F(Formulas, UpdatesBelowTheLastPlaceStillAddUp) {
  for (const DType dtype : {f32, bf16, f16}) {
    const Trained op = adamw_of(t, dtype, Floats(512, 1), dtype == f16);
    for (int step = 0; step < 1000; ++step)
      take_step(t, op, Floats(512), StepRules{.schedule = {Decay::constant, 1e-4, 0, 0}});
    const Floats weights = read(op.weight);
    EXPECT_NEAR(std::accumulate(weights.begin(), weights.end(), 0.0) / 512, std::exp(-0.01), 1e-3)
        << name_of(dtype);
  }
}

TEST_F(Formulas, TheLossScaleHalvesOnOverflowAndGrowsBack) {
  StepState state{.grad_squares = INFINITY, .loss_scale = 1024};
  const StepRules rules{.dynamic_loss_scale = true};
  finish_step(state, rules, 1, true);
  EXPECT_EQ(state.skipped, 1);
  for (int step = 0; step < 1000; ++step) {
    ASSERT_EQ(state.loss_scale, 512);
    finish_step(state, rules, 1, true);
  }
  EXPECT_EQ(state.loss_scale, 1024);
  EXPECT_EQ(state.updates, 1000);
}

TEST_F(Formulas, ASpikeIsSkippedAndALastingChangeAccepted) {
  StepState state;
  const auto skips = [&](double norm) {
    state.loss_sum = 3;
    state.grad_squares = norm * norm;
    finish_step(state, StepRules{.spike_factor = 4}, 1, true);
    return state.skipped;
  };
  for (int step = 0; step < 20; ++step) ASSERT_EQ(skips(1), 0);
  EXPECT_EQ(skips(100), 1);
  EXPECT_EQ(skips(1), 0);
  int streak = 0;
  while (streak < 25 && skips(10) != 0) ++streak;
  EXPECT_TRUE(streak > 0 && streak < 10) << streak;
}

}  // namespace
}  // namespace quaver::test
