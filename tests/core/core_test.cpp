#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "core/arena.h"
#include "core/error.h"
#include "core/parallel.h"
#include "core/random.h"
#include "core/units.h"

namespace quaver {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Random, PhiloxGivesThePublishedAnswers) {
  EXPECT_THAT(philox(0, 0, 0, 0, 0).word, ElementsAre(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8));
  EXPECT_THAT(philox(0x299F31D0A4093822, 0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344).word,
              ElementsAre(0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1));
}

TEST(Random, NormalHasUnitVariance) {
  constexpr int kDraws = 100000;
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kDraws; ++i) {
    const double value = random_normal(3, 5, i);
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / kDraws, 0, 0.015);
  EXPECT_NEAR(squares / kDraws, 1, 0.02);
}

// Random requests and releases. Returns the offsets, and checks that live pieces never overlap.
std::vector<int64_t> churn(Arena& arena, const std::byte* base) {
  std::vector<Tensor> live(16);
  std::vector<int64_t> offsets;
  for (uint64_t i = 0; i < 2000; ++i) {
    const Tensor fresh = arena.allocate(DType::u8, 1, static_cast<int64_t>(random_u64(1, 0, i) % 5000) + 1);
    for (const Tensor& other : live) {
      EXPECT_TRUE(!other || other.data + other.bytes() <= fresh.data ||
                  fresh.data + fresh.bytes() <= other.data);
    }
    offsets.push_back(fresh.data - base);
    live[random_u64(1, 1, i) % live.size()] = fresh;
  }
  return offsets;
}

TEST(Arena, RepeatsItsAddressesWithinExactlyItsPeak) {
  std::vector<std::byte> memory(1 << 20);
  Arena roomy(memory.data(), 1 << 20);
  const auto offsets = churn(roomy, memory.data());
  EXPECT_EQ(roomy.in_use(), 0);
  EXPECT_EQ(churn(roomy, memory.data()), offsets);

  Arena exact(memory.data(), roomy.peak());
  EXPECT_EQ(churn(exact, memory.data()), offsets);
  Arena small(memory.data(), roomy.peak() - 1);
  EXPECT_THROW(churn(small, memory.data()), Error);
}

TEST(Tensor, ASliceKeepsItsMemoryAndStaysInside) {
  std::vector<std::byte> memory(4096);
  Arena arena(memory.data(), 4096);
  const Tensor slice = arena.allocate(DType::bf16, 8, 16).row_range(2, 3).col_range(4, 8);
  EXPECT_EQ(arena.in_use(), 256);
  EXPECT_EQ(slice.row(1) - memory.data(), (3 * 16 + 4) * 2);
  EXPECT_THROW(slice.row_range(1, 3), Error);
  EXPECT_THROW(slice.reshaped(1, 24), Error);
}

TEST(ParallelFor, VisitsEachIndexOnceAndRethrows) {
  std::vector<int> visits(1001);
  parallel_for(1001, 7, [&](int64_t first, int64_t last) {
    parallel_for(last - first, 2, [&](int64_t from, int64_t to) {
      for (int64_t i = from; i < to; ++i) ++visits[first + i];
    });
  });
  EXPECT_THAT(visits, Each(1));
  EXPECT_THROW(parallel_for(100, 1, [](int64_t first, int64_t) { throw Error("{}", first); }), Error);
}

TEST(Units, ReadNaturally) {
  EXPECT_EQ(format_bytes(1536LL << 20), "1.50 GiB");
  EXPECT_EQ(format_count(124439808), "124M");
  EXPECT_EQ(format_count(999700), "1M");
  EXPECT_EQ(format_duration(185), "3m05s");
}

}  // namespace
}  // namespace quaver
