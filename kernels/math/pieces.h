#pragma once

#include <cmath>

#include "core/portable.h"

// A vocabulary that is cut into pieces, whose sizes differ by at most one.
namespace quaver {

QUAVER_SHARED int64_t piece_start(int64_t size, int64_t pieces, int64_t index) {
  return size * index / pieces;
}

// The ids [first, first + count).
struct IdRange {
  int32_t first = 0;
  int32_t count = 1;

  QUAVER_SHARED bool holds(int32_t id) const { return id >= first && id < first + count; }
  // An id's place in the range. A negative one stays, and for any other outside it these give `count`, or
  // some place within. Those are spread, since a GPU's atomic adds to one row would take turns.
  QUAVER_SHARED int32_t place_or_end(int32_t id) const {
    return id < 0 ? id : holds(id) ? id - first : count;
  }
  QUAVER_SHARED int32_t place_or_any(int32_t id) const {
    return id < 0 ? id : holds(id) ? id - first : id % count;
  }
};

// See MergeLosses.
struct LossPieces {
  const float* pieces;
  const int32_t* targets;
  float* losses;
  int64_t count;
  int64_t rows;
  int64_t vocab;

  QUAVER_SHARED void merge(int64_t row) const {
    losses[2 * row] = losses[2 * row + 1] = 0;
    if (targets[row] < 0) return;
    float largest = of(0, row)[0];
    for (int64_t piece = 1; piece < count; ++piece) largest = fmaxf(largest, of(piece, row)[0]);
    float sum = 0;
    for (int64_t piece = 0; piece < count; ++piece) sum += expf(of(piece, row)[0] - largest);
    const float* holder = of(((targets[row] + 1) * count - 1) / vocab, row);
    losses[2 * row] = largest + logf(sum);
    losses[2 * row + 1] = (largest - holder[0]) + logf(sum) + holder[1];
  }

  QUAVER_SHARED const float* of(int64_t piece, int64_t row) const {
    return pieces + 2 * (piece * rows + row);
  }
};

}  // namespace quaver
