// The GPU against the CPU: the ops of the heads for labels and preferences.
#include <gtest/gtest.h>

#include "tests/kernels/op_case.h"

namespace quaver::test {
namespace {

TEST(Devices, TanhAndMeans) {
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    compare_devices(std::string(name_of(dtype)), [&](OpCase& t) {
      constexpr int64_t kRows = 70;
      constexpr int64_t kCols = 137;
      const Tanh tanh{t.normal(dtype, kRows, kCols), t.output(dtype, kRows, kCols)};
      const TanhGrad back{t.normal(dtype, kRows, kCols), t.normal(dtype, kRows, kCols),
                          t.output(dtype, kRows, kCols)};
      const RowRuns runs{t.ints({0, 0, 5, 69}), t.ints({3, 0, 60, 1})};
      const MeanRows mean{tanh.x, runs, t.output(dtype, 4, kCols)};
      const MeanRowsGrad spread{t.normal(dtype, 4, kCols), runs, t.normal(dtype, kRows, kCols)};
      for (const Op& op : std::vector<Op>{tanh, back, mean, spread}) t.run(op);
      t.expect("y", tanh.y, rounding_of(dtype));
      t.expect("dx", back.dx, rounding_of(dtype));
      t.expect("means", mean.means, rounding_of(dtype));
      t.expect("rows", spread.dx, rounding_of(dtype));
    });
  }
}

TEST(Devices, PairsWeighCrossEntropy) {
  std::vector<int32_t> sides;
  for (const auto& [prompt, chosen, rejected] : {std::array{2, 70, 41}, {0, 0, 1}, {9, 29, 3}}) {
    sides.insert(sides.end(), prompt, kInNoAnswer);
    sides.push_back(kOpensPair);
    sides.insert(sides.end(), chosen, kChosen);
    sides.insert(sides.end(), prompt, kInNoAnswer);
    sides.insert(sides.end(), rejected, kRejected);
  }
  const int64_t rows = std::ssize(sides);
  compare_devices("three pairs", [&](OpCase& t) {
    const WeighPairs pairs{
        t.normal(DType::f32, rows, 2), t.ints(sides),
        t.normal(DType::f32, rows, 1), 0.2F,
        t.output(DType::f32, rows, 1), t.device().place(StepState{.loss_sum = 1, .loss_scale = 4})};
    const CrossEntropy loss{.logits = t.normal(DType::bf16, rows, 48),
                            .vocab = 41,
                            .targets = t.random_ints(rows, -1, 41),
                            .losses = t.output(DType::f32, rows, 2),
                            .dlogits = t.cast_out(DType::bf16, rows, 48, {.wide = true}),
                            .batch = t.batch_state(),
                            .state = pairs.state,
                            .weights = pairs.weights,
                            .adds_loss = false};
    t.run(pairs);
    t.run(loss);
    t.expect("weights", pairs.weights, {1e-6});
    t.expect("dlogits", loss.dlogits, rounding_of(DType::bf16));
    t.expect_value("loss", t.device().fetch<StepState>(pairs.state)[0].loss_sum, {1e-6});
  });
}

}  // namespace
}  // namespace quaver::test
