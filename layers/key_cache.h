#pragma once

#include <map>

#include "layers/step.h"

namespace quaver {

class AttentionBlock;

// The keys and values of one sample, kept from pass to pass while it is generated. An ordinary pass over
// the whole sequence fills it, and each later pass reads one token and replaces one row. So there are only
// two sets of shapes, however long the text is.
struct KeyCache {
  int64_t length = 0;                            // the tokens before this pass's; 0 in the pass that fills it
  std::map<const AttentionBlock*, Tensor> rows;  // [sequence, K | V]

  // Stores `fresh`, if present, and returns all of the block's rows.
  Tensor remember(const Step& step, const AttentionBlock& block, const Tensor& fresh) {
    Tensor& kept = rows[&block];
    if (!kept) kept = step.new_tensor(fresh.rows, fresh.cols);
    if (fresh) step.run(Cast{fresh, {.wide = kept.row_range(length, fresh.rows)}});
    return kept;
  }
};

// Whether a pass reads one more token after those in `cache`, which may be null.
inline bool extends(const KeyCache* cache) { return cache != nullptr && cache->length > 0; }

}  // namespace quaver
