#pragma once

#include <vector>

#include "core/portable.h"

// Orders that are computed from an index, with no table and no state.
namespace quaver::data {

// Where `index` goes in the pseudo-random permutation of [0, count) that `key` selects.
int64_t shuffled(int64_t index, int64_t count, uint64_t key);

struct Draw {
  std::size_t source;
  int64_t index;  // how many earlier positions drew from this source
};

// What fills `position` when sources take turns evenly, in proportion to their positive `shares`. In
// each run of sum(shares) positions, a source gets exactly its share.
Draw interleaved(int64_t position, const std::vector<int64_t>& shares);

}  // namespace quaver::data
