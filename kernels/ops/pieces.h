#pragma once

#include "kernels/math/pieces.h"
#include "kernels/ops/common.h"

// What lets the ordinary ops work on one rank's rows of a pass, or on its piece of a vocabulary.
namespace quaver {

// For rows [first, first + N) of a pass of equally long samples: each one's sample, and its place in that.
struct NumberRows {
  int64_t first = 0;
  int64_t length = 1;
  Tensor samples;  // [N] int32
  Tensor places;   // [N] int32

  Cost check() const;
  std::string label() const;
};

// Turns ids into places in a piece.
struct PlaceIds {
  Tensor ids;  // [N] int32
  IdRange piece;
  Tensor or_any;  // [N] int32: IdRange::place_or_any
  Tensor or_end;  // [N] int32: IdRange::place_or_end

  Cost check() const;
  std::string label() const;
};

// Clears the rows of x whose id lies outside a piece.
struct ZeroOtherRows {
  Tensor ids;  // [N] int32
  IdRange piece;
  Tensor x;  // [N, D]

  Cost check() const;
  std::string label() const;
};

// CrossEntropy's losses over a whole vocabulary, from those over each of its P pieces, cut by piece_start.
// The second number of a row counts only in the piece that holds its target.
struct MergeLosses {
  Tensor pieces;   // [P * N, 2] FP32
  Tensor targets;  // [N] int32
  int64_t vocab = 0;
  Tensor losses;  // [N, 2] FP32

  LossPieces view() const;
  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
