// Casts and scale updates against values worked out by hand, on every device.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/codec.h"
#include "core/error.h"
#include "tests/kernels/op_case.h"

namespace quaver::test {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::ElementsAreArray;
using Floats = std::vector<float>;

struct Trace {
  Floats scales;
  Floats history;
};

// Casts one value a step, whose magnitude is the next amax, and notes the scale after each update.
Trace trace(OpCase& t, DType dtype, int64_t length, UpdateScales op, const Floats& amaxes,
            bool skipped = false) {
  op.slots = t.slot(1);
  op.largest = t.floats(f32, 1, 1, {fp8_max(dtype)});
  op.history = t.floats(f32, 1, length, Floats(length));
  Trace result;
  for (const float amax : amaxes) {
    Floats row(16);
    row[3] = -amax;
    t.run(Cast{t.floats(f32, 1, 16, row), {.rows = t.output(dtype, 1, 16), .slot = op.slots}});
    op.state = t.device().place(
        StepState{.updates = static_cast<int32_t>(result.scales.size()) + 1, .skipped = skipped});
    t.run(op);
    const ScaleSlot slot = t.device().fetch<ScaleSlot>(op.slots)[0];
    EXPECT_EQ(slot.amax, 0);
    EXPECT_EQ(slot.scale_inv, 1 / slot.scale);
    EXPECT_TRUE(is_finite(slot.scale_inv) && slot.scale_inv > 0);
    result.scales.push_back(slot.scale);
  }
  result.history = t.device().read_floats(op.history);
  return result;
}

TEST(DelayedScaling, EveryRuleGivesItsKnownScales) {
  on_each_device([](OpCase& t) {
    const auto expect = [&](AmaxRule amax_rule, ScaleRule scale_rule, const Floats& scales) {
      const Trace result =
          trace(t, e4m3, 3, {.amax_rule = amax_rule, .scale_rule = scale_rule}, {2, 8, 1, 0.5, 0.25, 3});
      EXPECT_THAT(result.scales, ElementsAreArray(scales));
      EXPECT_THAT(result.history, ElementsAre(0, 0.25, 3));
    };
    expect(AmaxRule::most_recent, ScaleRule::exact, {224, 56, 448, 896, 1792, 149.33333F});
    expect(AmaxRule::most_recent, ScaleRule::pow2, {128, 32, 256, 512, 1024, 128});
    expect(AmaxRule::max, ScaleRule::exact, {224, 56, 56, 56, 448, 149.33333F});
    expect(AmaxRule::max, ScaleRule::pow2, {128, 32, 32, 32, 256, 128});
    expect(AmaxRule::min, ScaleRule::exact, {1, 1, 448, 896, 1792, 1792});
  });
}

TEST(DelayedScaling, ADegenerateAmaxKeepsTheScaleUsable) {
  on_each_device([](OpCase& t) {
    const Floats amaxes = {0, 4, INFINITY, NAN, 1e5, 1e-38F, 1e-40F};
    EXPECT_THAT(trace(t, e5m2, 1, {.margin = 1}, amaxes).scales,
                ElementsAre(1, 7168, 7168, 7168, 0.28672F, FLT_MAX, FLT_MAX));
    EXPECT_THAT(trace(t, e5m2, 1, {.scale_rule = ScaleRule::pow2, .margin = 1}, amaxes).scales,
                ElementsAre(1, 4096, 4096, 4096, 0.25, FLT_MAX, FLT_MAX));
    EXPECT_THAT(trace(t, e4m3, 3, {}, {2, INFINITY, 1, 1, 1}).scales, ElementsAre(224, 224, 224, 224, 448));
    EXPECT_THAT(trace(t, e4m3, 1, {.margin = 32}, {3e38F}).scales, ElementsAre(FLT_MIN));
  });
}

TEST(DelayedScaling, AnIntervalHoldsTheScaleButNotTheHistory) {
  on_each_device([](OpCase& t) {
    EXPECT_THAT(trace(t, e4m3, 2, {.interval = 2}, {8, 2, 1, 0.5}).scales, ElementsAre(1, 56, 56, 448));
  });
}

TEST(DelayedScaling, ALongHistoryForgetsAfterExactlyItsLength) {
  on_each_device([](OpCase& t) {
    Floats amaxes(71, 1);
    amaxes[0] = 4;
    const Floats scales = trace(t, e4m3, 70, {}, amaxes).scales;
    EXPECT_EQ(scales[69], 112);
    EXPECT_EQ(scales[70], 448);
  });
}

TEST(DelayedScaling, ASkippedStepLeavesNoTrace) {
  on_each_device([](OpCase& t) {
    const Trace result = trace(t, e4m3, 2, {}, {8, INFINITY}, true);
    EXPECT_THAT(result.scales, ElementsAre(1, 1));
    EXPECT_THAT(result.history, ElementsAre(0, 0));
  });
}

// Every BF16 value covers every code and every tie of both types, and infinities and NaN besides.
TEST(Cast, GivesTheCodecsBytesForEveryBf16Value) {
  on_each_device([](OpCase& t) {
    Floats values(1 << 16);
    for (uint32_t code = 0; code < values.size(); ++code) values[code] = BFloat16::decode(code);
    for (const DType dtype : {e4m3, e5m2}) {
      const Cast op{t.floats(bf16, 256, 256, values), t.cast_out(bf16, 256, 256, {.fp8 = true}, dtype, 1)};
      t.run(op);
      const std::vector<uint8_t> codes = t.device().fetch<uint8_t>(op.y.rows);
      for (std::size_t i = 0; i < values.size(); ++i) {
        ASSERT_EQ(codes[i], dtype == e4m3 ? E4M3::encode(values[i]) : E5M2::encode(values[i])) << values[i];
      }
      EXPECT_EQ(t.device().fetch<ScaleSlot>(op.y.slot)[0].amax, INFINITY);
    }
  });
}

TEST(Checks, TheCpuRefusesWhatTheGpuWould) {
  OpCase t(cpu_device());
  const auto fp8 = [&](DType dtype, int64_t reduced) {
    return GemmInput{t.normal(dtype, 16, reduced), false, t.slot(1)};
  };
  const Tensor out = t.output(bf16, 16, 16);
  EXPECT_NO_THROW(t.run(Gemm{fp8(e5m2, 16), fp8(e4m3, 16), out}));
  EXPECT_THROW(t.run(Gemm{fp8(e5m2, 16), fp8(e5m2, 16), out}), Error);
  EXPECT_THROW(t.run(Gemm{fp8(e4m3, 24), fp8(e4m3, 24), out}), Error);
  GemmInput transposed = fp8(e4m3, 16);
  transposed.transposed = true;
  EXPECT_THROW(t.run(Gemm{fp8(e4m3, 16), transposed, out}), Error);
  GemmInput misaligned = fp8(e4m3, 16);
  misaligned.scales = t.output(u8, 1, 32).col_range(4, 16);
  EXPECT_THROW(t.run(Gemm{fp8(e4m3, 16), misaligned, out}), Error);
}

}  // namespace
}  // namespace quaver::test
