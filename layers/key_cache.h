#pragma once

#include <map>
#include <vector>

#include "layers/step.h"

namespace quaver {

class AttentionBlock;

// The keys and values of a micro-batch, kept from pass to pass while it is generated. An ordinary pass over
// the whole sequence fills it, and each later pass reads one token of each sample and replaces one row. So
// there are only two sets of shapes, however long the texts are.
struct KeyCache {
  std::vector<int32_t> lengths;  // each sample's tokens before this pass's; empty in the pass that fills it
  std::map<const AttentionBlock*, Tensor> rows;  // [samples * sequence, K | V]
  Tensor too_far;  // [samples, sequence] bytes, during a later pass: the keys outside the window

  // Stores `fresh`, if present, and returns all of the block's rows.
  Tensor remember(const Step& step, const AttentionBlock& block, const Tensor& fresh) {
    Tensor& kept = rows[&block];
    if (!kept) {
      kept = step.new_tensor(fresh.rows, fresh.cols);
      step.run(Cast{fresh, {.wide = kept}});
      return kept;
    }
    for (int64_t sample = 0; fresh && sample < fresh.rows; ++sample) {
      const int64_t row = sample * (kept.rows / fresh.rows) + lengths[sample];
      step.run(Cast{fresh.row_range(sample, 1), {.wide = kept.row_range(row, 1)}});
    }
    return kept;
  }
};

// Whether a pass reads one more token after those in `cache`, which may be null.
inline bool extends(const KeyCache* cache) { return cache != nullptr && !cache->lengths.empty(); }

}  // namespace quaver
