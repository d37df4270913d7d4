#pragma once

#include "core/random.h"
#include "kernels/math/state.h"

namespace quaver {

// The factors that dropout and drop path apply. A draw depends on the step, the site, the sample's
// place in the whole batch and the element's place in the sample, and on nothing else.
struct DropoutMask {
  static constexpr int kRun = 8;  // consecutive columns that share one call of the generator

  const MicroBatchState* batch = nullptr;  // null keeps everything
  uint32_t site = 0;
  uint32_t rows_per_sample = 1;
  uint32_t threshold = 0;  // a 16-bit draw below it drops the element
  uint32_t path_threshold = 0;
  float survivor_scale = 1;
  uint32_t first_row = 0;  // see Dropout
  uint32_t first_run = 0;
  const int32_t* samples = nullptr;
  const int32_t* positions = nullptr;

  // The factors of columns [col, col + kRun) of a row; `col` is a multiple of kRun.
  QUAVER_SHARED void factors(uint32_t row, uint32_t col, float (&out)[kRun]) const {
    const bool listed = samples != nullptr;
    factors_at(listed ? samples[row] : row / rows_per_sample, listed ? positions[row] : row % rows_per_sample,
               col, out);
  }

  // Likewise, by the sample's place in the micro-batch and the row's in the sample.
  QUAVER_SHARED void factors_at(uint32_t sample, uint32_t row, uint32_t col, float (&out)[kRun]) const {
    sample += batch->first_sample;
    const bool path_dropped =
        path_threshold > 0 && philox(batch->dropout_key, ~0U, 0, sample, site).half_word(0) < path_threshold;
    const float scale = path_dropped ? 0.0F : survivor_scale;
    const RandomBits bits = philox(batch->dropout_key, first_run + col / kRun, first_row + row, sample, site);
    for (int i = 0; i < kRun; ++i) out[i] = bits.half_word(i) < threshold ? 0.0F : scale;
  }
};

// The mask that the tensor-core kernels put on attention's probabilities. A call of the generator would cost
// them more than the scores it serves, and their two passes hold the scores in different orders. So each
// query of a head and each key draws an odd 16-bit word, and a score's draw is a hash of their product: one
// multiplication, once either word has been multiplied by kSpread.
struct FactoredDraws {
  static constexpr uint32_t kSpread = 0x9E3779B9;

  QUAVER_SHARED static uint32_t query_seed(const DropoutMask& mask, uint32_t sample, uint32_t position) {
    return of_sample(mask, sample).word[0] + (mask.first_row + position) * kSpread;
  }
  // `rows_before` is the head's index times the queries that a sample can have.
  QUAVER_SHARED static uint32_t query_word(uint32_t seed, uint32_t rows_before) {
    return scramble(seed + rows_before * kSpread);
  }
  QUAVER_SHARED static uint32_t key_word(const DropoutMask& mask, uint32_t sample, uint32_t position) {
    return scramble(of_sample(mask, sample).word[1] + position * kSpread);
  }

  // A draw below it drops the score.
  QUAVER_SHARED static uint32_t limit(const DropoutMask& mask) {
    return mask.threshold > 0xFFFF ? ~0U : mask.threshold << 16;
  }

 private:
  QUAVER_SHARED static RandomBits of_sample(const DropoutMask& mask, uint32_t sample) {
    return philox(mask.batch->dropout_key, ~1U, 0, mask.batch->first_sample + sample, mask.site);
  }

  QUAVER_SHARED static uint32_t scramble(uint32_t x) {
    x = (x ^ x >> 16) * 0x85EBCA6B;
    x = (x ^ x >> 13) * 0xC2B2AE35;
    return x >> 16 | 1;
  }
};

}  // namespace quaver
