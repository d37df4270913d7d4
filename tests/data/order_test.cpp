#include "engine/data/order.h"

#include <set>
#include <thread>

#include "tests/data/data_fixture.h"

namespace quaver::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Shuffle, IsAPermutationOfAnyCount) {
  for (const int64_t count : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    std::vector<int64_t> order;
    for (int64_t i = 0; i < count; ++i) order.push_back(data::shuffled(i, count, count));
    std::sort(order.begin(), order.end());
    EXPECT_EQ(order, counting(count));
  }
  EXPECT_GT(data::shuffled(0, int64_t{1} << 45, 1), int64_t{1} << 32);
}

TEST(Shuffle, SendsNeighboursAnywhere) {
  constexpr int kCount = 5;
  constexpr int kKeys = 8000;
  std::map<std::pair<int64_t, int64_t>, int> pairs;
  for (int key = 0; key < kKeys; ++key)
    ++pairs[{data::shuffled(0, kCount, key), data::shuffled(1, kCount, key)}];
  ASSERT_EQ(pairs.size(), kCount * (kCount - 1));
  for (const auto& [pair, seen] : pairs) EXPECT_NEAR(seen, 400, 80);  // four standard deviations
}

TEST(Interleave, KeepsEverySourceCloseToItsShare) {
  const std::vector<int64_t> shares = {7, 1, 12};
  std::vector<int64_t> drawn(3);
  for (int64_t position = 0; position < 100; ++position) {
    const data::Draw draw = data::interleaved(position, shares);
    EXPECT_EQ(draw.index, drawn[draw.source]++);
    for (int i = 0; i < 3; ++i) EXPECT_NEAR(drawn[i], (position + 1) * shares[i] / 20.0, 1);
  }
  EXPECT_THAT(drawn, ElementsAre(35, 5, 60));
}

using Order = DataTest;

TEST_F(Order, AnEpochTilesTheTextFromANewOffset) {
  folder.write("a.bin", packed<uint16_t>(counting(250)));
  const auto dataset = open("data.train: a.bin, data.sequence: 8, data.validation_fraction: 0.2");
  const int64_t count = dataset->samples_per_epoch();
  ASSERT_EQ(count, 24);
  std::set<int32_t> all_starts;
  for (int64_t epoch = 0; epoch < 60; ++epoch) {
    const Batch batch = dataset->training(epoch * count, count);
    Ids starts;
    for (int64_t i = 0; i < count; ++i) starts.push_back(batch.tokens[8 * i]);
    for (std::size_t i = 0; i < batch.tokens.size(); ++i)
      ASSERT_EQ(batch.targets[i], starts[i / 8] + i % 8 + 1);
    EXPECT_FALSE(std::is_sorted(starts.begin(), starts.end()));
    std::sort(starts.begin(), starts.end());
    for (int64_t i = 0; i < count; ++i) ASSERT_EQ(starts[i], starts[0] + 8 * i);
    all_starts.insert(starts.begin(), starts.end());
  }
  // Every window of the first 200 tokens is drawn, and none that reaches the held-out 50.
  EXPECT_EQ(all_starts.size(), 192);
  EXPECT_EQ(*all_starts.rbegin(), 191);
}

TEST_F(Order, ValidationPredictsEachTokenOnce) {
  folder.write("a.bin", packed<uint16_t>(counting(100)));
  folder.write("b.bin", packed<uint16_t>(counting(100, 100)));
  const auto dataset = open("data.train: '*.bin', data.sequence: 16, data.validation_fraction: 0.75");
  const std::vector<int64_t> expected = counting(149, 51);
  EXPECT_EQ(dataset->validation_samples(), 10);
  EXPECT_EQ(without_gaps(dataset->validation(0, 13).targets), Ids(expected.begin(), expected.end()));
  EXPECT_FALSE(dataset->layout().padded);
  EXPECT_EQ(open("data.train: a.bin, data.sequence: 16, data.validation_fraction: 0")->validation_samples(),
            0);
}

TEST_F(Order, ASampleDependsOnlyOnTheSeedAndItsIndex) {
  folder.write("a.bin", packed<uint16_t>(counting(250)));
  for (const std::string family : {"gpt", "bert", "t5"}) {
    const std::string settings = "data.train: a.bin, data.sequence: 32, model.family: " + family;
    const Batch whole = open(settings)->training(0, 20);
    const auto resumed = open(settings);
    std::vector<Batch> parts(20);
    {
      std::vector<std::jthread> threads;
      for (int i = 19; i >= 0; --i) threads.emplace_back([&, i] { parts[i] = resumed->training(i, 1); });
    }
    for (int i = 0; i < 20; ++i) {
      EXPECT_EQ(parts[i].tokens, row(whole.tokens, whole, i));
      EXPECT_EQ(parts[i].targets, row(whole.targets, whole, i));
    }
    const auto reseeded = open(settings + ", run.seed: 2");
    EXPECT_NE(reseeded->training(0, 20).tokens, whole.tokens);
    EXPECT_EQ(all_validation(*reseeded).tokens, all_validation(*resumed).tokens);
  }
}

TEST_F(Order, WeightsShareOutTheSamplesWhateverTheSizes) {
  folder.write("a.txt", std::string(50, 'a'));
  folder.write("b.txt", std::string(5000, 'b'));
  const auto dataset = open("data.train: [a.txt, b.txt], data.weights: [3, 1], data.sequence: 4");
  const Batch batch = dataset->training(1'000'000'000'000, 100);
  EXPECT_EQ(std::count(batch.tokens.begin(), batch.tokens.end(), 'a'), 75 * 4);
  EXPECT_EQ(text_of(without_gaps(all_validation(*dataset).targets)),
            std::string(4, 'a') + std::string(499, 'b'));
}

TEST_F(Order, TooLittleTextIsAnError) {
  folder.write("a.txt", "123456789");
  EXPECT_THAT(error_of("data.train: a.txt, data.sequence: 8"),
              HasSubstr("a.txt: 8 tokens to train on, and one sample takes 9"));
  EXPECT_EQ(text_of(open("data.train: a.txt, data.sequence: 7")->training(3, 1).targets), "2345678");
  EXPECT_THAT(error_of(""), HasSubstr("data.train is empty"));
}

TEST_F(Order, RandomDataFillsEveryTargetAndNeedsNoFile) {
  for (const std::string family : {"gpt", "bert", "t5"}) {
    const auto dataset = random_dataset(
        config("data.train: gone, data.sequence: 30, model.vocab: 7, model.family: " + family));
    const Batch batch = dataset->training(0, 40);
    EXPECT_FALSE(dataset->layout().padded);
    EXPECT_EQ(batch.targets.size(), 40 * dataset->layout().targets_per_sample());
    EXPECT_THAT(std::set(batch.targets.begin(), batch.targets.end()), ElementsAre(0, 1, 2, 3, 4, 5, 6));
    EXPECT_THAT(batch.predicted, Each(testing::Lt(30)));
    EXPECT_EQ(dataset->training(7, 1).tokens, row(batch.tokens, batch, 7));
  }
}

}  // namespace
}  // namespace quaver::test
