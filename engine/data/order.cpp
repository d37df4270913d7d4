#include "engine/data/order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/random.h"

namespace quaver::data {

// A Feistel network permutes the next power of four. Applying it until the value is back in range
// permutes the range.
int64_t shuffled(int64_t index, int64_t count, uint64_t key) {
  constexpr int kRounds = 6;
  constexpr int kLeastHalfBits = 3;  // narrower halves mix poorly
  const int half_bits =
      std::max(kLeastHalfBits, static_cast<int>(std::bit_width(static_cast<uint64_t>(count)) + 1) / 2);
  const uint64_t half_mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & half_mask;
    for (int round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (random_u64(key, round, right) & half_mask));
    }
    value = left << half_bits | right;
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

// Each source takes its positions as Bresenham's line does, and leaves the rest to those after it.
Draw interleaved(int64_t position, const std::vector<int64_t>& shares) {
  int64_t total = std::accumulate(shares.begin(), shares.end(), int64_t{0});
  for (std::size_t source = 0;; ++source) {
    const auto taken_before = [&](int64_t end) {
      return static_cast<int64_t>((__int128_t{end} * shares[source] + total / 2) / total);
    };
    const int64_t taken = taken_before(position);
    if (taken_before(position + 1) > taken) return {source, taken};
    position -= taken;
    total -= shares[source];
  }
}

}  // namespace quaver::data
