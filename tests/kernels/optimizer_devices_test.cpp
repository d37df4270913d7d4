// The GPU against the CPU: a step of the optimizer.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "tests/kernels/metas.h"

namespace quaver::test {
namespace {

using enum DType;

Tensor filled(OpCase& t, DType dtype, int64_t n, int64_t d, float value) {
  return t.floats(dtype, n, d, std::vector<float>(n * d, value));
}

Scaled random_gradient(OpCase& t, DType dtype, int64_t n, int64_t d) {
  return {t.normal(dtype, n, d), {.amax = filled(t, f32, 1, 1, 0)}};
}

WeightUpdate wide_update(OpCase& t, DType dtype, int64_t n, int64_t d) {
  return {t.normal(dtype, n, d),
          t.normal(f32, n, d),
          t.normal(f32, n, d, 0.01F),
          filled(t, f32, n, d, 1e-4F),
          t.cast_out(bf16, n, d, {true, true}),
          {.weight_decay = 0.1F},
          5};
}

WeightUpdate narrow_update(OpCase& t, DType dtype, DType grad, OutForms forms) {
  constexpr int64_t kRows = 150;
  constexpr int64_t kCols = 144;
  return {t.normal(dtype, kRows, kCols),
          random_gradient(t, grad, kRows, kCols),
          {t.normal(e4m3, kRows, kCols, 30), meta_of(t, 0x1p12F, 0.1F)},
          {filled(t, f16, kRows, kCols, 1000), meta_of(t, 0x1p23F, 0.003F)},
          t.cast_out(bf16, kRows, kCols, forms),
          {.weight_decay = 0.1F},
          5};
}

// Returns the state after it.
StepState take_step(OpCase& t, const std::vector<WeightUpdate>& updates) {
  const Tensor state = t.device().place(StepState{.loss_sum = 20, .step = 4, .updates = 3, .loss_scale = 2});
  for (const WeightUpdate& update : updates) t.run(SumSquares{update.grad, state});
  t.run(FinishStep{
      state, t.batch_state(), t.slot(1), {.schedule = {.lr = 0.1, .warmup = 2, .steps = 9}, .clip = 1}});
  t.run(AdamW{updates, state});
  for (const WeightUpdate& update : updates) {
    const Tolerance moments = update.first_moment.meta.scale ? rounding_of(bf16) : Tolerance{1e-6};
    t.expect("weight", update.weight, rounding_of(update.weight.dtype));
    t.expect("grad", update.grad.payload, kSameBits);
    t.expect("grad's amax", update.grad.meta.amax, kSameBits);
    for (const Scaled& moment : {update.first_moment, update.second_moment}) {
      t.expect("moment", moment.payload, moments);
      t.expect("moment's scale_inv", moment.meta.scale_inv, kSameBits);
      t.expect("moment's amax", moment.meta.amax, {1e-6});
    }
    t.expect("compute", update.compute, rounding_of(bf16));
  }
  return t.device().fetch<StepState>(state)[0];
}

TEST(Devices, OptimizerStep) {
  for (const DType dtype : {bf16, f16, f32}) {
    for (const auto& shape : {std::pair{135, 400}, {1, 80}, {20, 38}}) {
      compare_devices(fmt::format("{} {}x{}", name_of(dtype), shape.first, shape.second), [&](OpCase& t) {
        std::vector updates = {wide_update(t, dtype, shape.first, shape.second),
                               narrow_update(t, dtype, bf16, {.fp8 = true})};
        // More parameters than one launch takes.
        while (shape.first == 1 && updates.size() < 100) updates.push_back(wide_update(t, f32, 1, 136));
        const StepState result = take_step(t, updates);
        for (const float value : {result.loss, result.grad_norm, result.lr, result.second_correction})
          t.expect_value("state", value, {1e-6});
      });
    }
  }
}

TEST(Devices, OptimizerStepOfEachLevel) {
  for (const DType grad : {bf16, f32}) {
    compare_devices(std::string(name_of(grad)), [&](OpCase& t) {
      WeightUpdate o1 = wide_update(t, f16, 40, 272);
      o1.grad = random_gradient(t, grad, 40, 272);
      const StepState result = take_step(
          t, {o1, narrow_update(t, f16, grad, {.fp8 = true}), narrow_update(t, f16, grad, {.wide = true})});
      t.expect_value("norm", result.grad_norm, {1e-6});
    });
  }
}

TEST(Devices, AGradientWhoseAmaxIsNotFiniteSkipsTheStep) {
  for (const DType grad : {bf16, f32}) {
    on_each_device([&](OpCase& t) {
      const WeightUpdate update = narrow_update(t, f16, grad, {.fp8 = true});
      t.device().write_floats(update.grad.meta.amax, {INFINITY});
      const auto stored = [&] {
        std::vector<std::vector<float>> all;
        for (const Tensor& tensor :
             {update.weight, update.first_moment.payload, update.first_moment.meta.amax,
              update.second_moment.payload, update.second_moment.meta.scale_inv})
          all.push_back(t.device().read_floats(tensor));
        return all;
      };
      const auto before = stored();
      EXPECT_EQ(take_step(t, {update}).skipped, 1);
      EXPECT_TRUE(stored() == before);
      EXPECT_EQ(t.device().read_floats(update.grad.meta.amax)[0], 0);
    });
  }
}

}  // namespace
}  // namespace quaver::test
