// The ops for one rank's piece of the rows or of a vocabulary, against the ops that see all, on each device.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/kernels/op_case.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;

TEST(Devices, RowsAreNumberedAndIdsPlaced) {
  on_each_device([](OpCase& t) {
    const auto list = [&] { return t.output(DType::i32, 5, 1); };
    const auto read = [&](const Tensor& ints) { return t.device().fetch<int32_t>(ints); };
    const NumberRows numbers{4, 3, list(), list()};
    t.run(numbers);
    EXPECT_THAT(read(numbers.samples), ElementsAre(1, 1, 2, 2, 2));
    EXPECT_THAT(read(numbers.places), ElementsAre(1, 2, 0, 1, 2));

    const PlaceIds places{t.ints({4, 5, 7, 8, -1}), {5, 3}, list(), list()};
    t.run(places);
    EXPECT_THAT(read(places.or_any), ElementsAre(1, 0, 2, 2, -1));
    EXPECT_THAT(read(places.or_end), ElementsAre(3, 0, 2, 3, -1));

    for (const DType dtype : {DType::bf16, DType::f32}) {
      constexpr int64_t kCols = 300;
      const Tensor x = t.floats(dtype, 5, kCols, std::vector<float>(5 * kCols, 1));
      t.run(ZeroOtherRows{places.ids, places.piece, x});
      std::vector<float> expected(5 * kCols);
      std::fill_n(expected.begin() + kCols, 2 * kCols, 1);
      EXPECT_EQ(t.device().read_floats(x), expected);
    }
  });
}

TEST(Devices, CrossEntropyByPiecesIsThatOfTheWhole) {
  constexpr int64_t kRows = 300;
  constexpr int64_t kVocab = 41;
  std::vector<int32_t> targets(kRows);
  for (int64_t row = 0; row < kRows; ++row) targets[row] = static_cast<int32_t>(row % (kVocab + 1) - 1);
  on_each_device([&](OpCase& t) {
    const auto expect_same = [&](const Tensor& actual, const Tensor& expected) {
      EXPECT_THAT(t.device().read_floats(actual),
                  testing::Pointwise(testing::FloatNear(2e-4F), t.device().read_floats(expected)));
    };
    const auto loss_in = [&](const Tensor& state) { return t.device().fetch<StepState>(state)[0].loss_sum; };
    // Some of these logits would overflow an exponential that took no maximum off.
    const CrossEntropy whole{.logits = t.normal(DType::f32, kRows, kVocab, 30),
                             .vocab = kVocab,
                             .targets = t.ints(targets),
                             .losses = t.output(DType::f32, kRows, 2),
                             .dlogits = {.wide = t.output(DType::f32, kRows, kVocab)},
                             .batch = t.batch_state(),
                             .state = t.device().place(StepState{.loss_scale = 8})};
    t.run(whole);
    for (const int64_t count : {3, 41}) {
      const MergeLosses merge{t.output(DType::f32, count * kRows, 2), whole.targets, kVocab,
                              t.output(DType::f32, kRows, 2)};
      const Tensor dlogits = t.output(DType::f32, kRows, kVocab);
      std::vector<CrossEntropy> second_halves;
      for (int64_t piece = 0; piece < count; ++piece) {
        const auto first = static_cast<int32_t>(piece_start(kVocab, count, piece));
        const auto width = static_cast<int32_t>(piece_start(kVocab, count, piece + 1) - first);
        const PlaceIds places{
            whole.targets, {first, width}, t.output(DType::i32, kRows, 1), t.output(DType::i32, kRows, 1)};
        t.run(places);
        CrossEntropy own{.logits = whole.logits.col_range(first, width),
                         .vocab = width,
                         .targets = places.or_any,
                         .losses = merge.pieces.row_range(piece * kRows, kRows),
                         .batch = whole.batch,
                         .state = t.device().place(StepState{.loss_scale = 8}),
                         .adds_loss = false};
        t.run(own);
        own.targets = places.or_end;
        own.losses = merge.losses;
        own.dlogits = {.wide = dlogits.col_range(first, width)};
        own.adds_loss = own.is_piece = true;
        second_halves.push_back(own);
      }
      t.run(merge);
      for (const CrossEntropy& own : second_halves) {
        t.run(own);
        EXPECT_NEAR(loss_in(own.state) / loss_in(whole.state), 1, 1e-6);
      }
      expect_same(merge.losses, whole.losses);
      expect_same(dlogits, whole.dlogits.wide);
    }
  });
}

}  // namespace
}  // namespace quaver::test
