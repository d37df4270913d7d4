#pragma once

#include "core/tensor.h"

namespace quaver {

// How the rows of a pass divide into samples. Attention, rotary embedding and dropout take their bounds from
// it, and from nothing else. The tensors are optional, and hold one int32 a row.
struct Sequences {
  int64_t samples = 1;
  int64_t length = 1;  // the rows of each
  Tensor lengths;      // [samples]: as keys, a sample's rows from this index on are padding
  Tensor segments;     // [rows]: the documents within a sample, which do not see each other
  Tensor positions;    // [rows]; if absent, they count along each sample

  int64_t rows() const { return samples * length; }
};

}  // namespace quaver
