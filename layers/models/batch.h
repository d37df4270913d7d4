#pragma once

#include <vector>

#include "core/portable.h"

namespace quaver {

constexpr int32_t kNoTarget = -1;

// What is the same in every batch of a run. The recorded step is built for it.
struct BatchLayout {
  int64_t sequence = 0;         // S: tokens a sample
  int64_t target_sequence = 0;  // T: decoder tokens a sample; encoder-decoders only
  int64_t predictions = 0;  // P: positions a sample that reach the head; masked models and classifiers only
  bool padded = false;      // `lengths` is filled. A causal model needs none: its padding comes last.
  bool isolated = false;    // `segments` and `positions` are filled
  // Whether the samples are examples or documents of any length, whose padding is worth leaving out.
  bool ragged = false;
  bool ragged_validation = false;
  bool pooled = false;  // `spans` is filled
  bool paired = false;  // `sides` and `references` are

  int64_t targets_per_sample() const {
    if (target_sequence > 0) return target_sequence;
    return predictions > 0 ? predictions : sequence;
  }
};

// B samples in host memory. A field that the layout does not call for is empty.
struct Batch {
  int64_t samples = 0;
  std::vector<int32_t> tokens;          // [B, S]
  std::vector<int32_t> targets;         // [B, targets_per_sample], kNoTarget where there is no loss
  std::vector<int32_t> decoder_tokens;  // [B, T]
  std::vector<int32_t> predicted;       // [B, P] positions within the sample; any valid one if unused
  std::vector<int32_t> token_types;     // [B, S], filled when P > 0
  std::vector<int32_t> lengths;         // [B] tokens before the padding, at least 1
  std::vector<int32_t> segments;        // [B, S] a token sees only tokens of its own segment
  std::vector<int32_t> positions;       // [B, S] counted from the start of the segment
  int64_t padding = 0;                  // how many of `tokens` and `decoder_tokens` only fill a sample up
  // Each of these has an entry for each of `targets`.
  std::vector<int32_t> spans;     // the rows, from the predicted one on, whose mean the head reads
  std::vector<int32_t> sides;     // a PairSide; a sample is one pair
  std::vector<float> references;  // of the pair; see WeighPairs

  int64_t unpadded_tokens() const { return std::ssize(tokens) + std::ssize(decoder_tokens) - padding; }
};

}  // namespace quaver
