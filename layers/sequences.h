#pragma once

#include "kernels/ops/attention.h"

namespace quaver {

// How the rows of a pass divide into samples. Attention, rotary embedding and dropout take their bounds from
// it, and from nothing else. The tensors are optional, and hold one int32 a row.
//
// Samples are either equally long, or flat: of any length and end to end, with filler rows after the last.
// A flat pass counts as one sample, has no `lengths`, and has all of the other tensors.
struct Sequences {
  int64_t samples = 1;
  int64_t length = 1;      // the rows of each; if flat, the most that one can have
  Tensor lengths;          // [samples]: as keys, a sample's rows from this index on are padding
  Tensor segments;         // [rows]: the documents, which do not see each other; -1 for filler
  Tensor positions;        // [rows]: within the document; if absent, they count along each sample
  Tensor owners;           // [rows]: the sample that a row of a flat pass belongs to; -1 for filler
  Tensor places;           // [rows]: its place in that sample
  double mean_length = 0;  // of a flat pass's documents, averaged over its rows

  bool flat() const { return static_cast<bool>(owners); }
  // What attention needs to know of these queries, if they are flat, and of the keys that they read.
  Packing packing(const Sequences& keys) const {
    return flat() ? Packing{segments, keys.segments, length, keys.mean_length} : Packing{};
  }
};

}  // namespace quaver
