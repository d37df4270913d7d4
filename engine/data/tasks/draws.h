#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/random.h"

namespace quaver::data {

// The random numbers of one sample, in order.
class Draws {
 public:
  explicit Draws(uint64_t key) : key_(key) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(random_u64(key_, 0, next_++) % count); }

  // Keeps `count` of `items`, chosen uniformly, in rising order.
  void choose(std::vector<int32_t>& items, int64_t count) {
    for (int64_t i = 0; i < count; ++i) std::swap(items[i], items[i + below(std::ssize(items) - i)]);
    items.resize(count);
    std::sort(items.begin(), items.end());
  }

  // The lengths of `parts` runs that add up to `total`. None is empty unless `total` is 0.
  std::vector<int32_t> split(int64_t total, int64_t parts) {
    std::vector<int32_t> ends(std::max<int64_t>(total - 1, 0));
    std::iota(ends.begin(), ends.end(), 1);
    choose(ends, parts - 1);
    ends.push_back(static_cast<int32_t>(total));
    std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
    return ends;
  }

 private:
  uint64_t key_;
  uint64_t next_ = 0;
};

}  // namespace quaver::data
