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

  // The factors of columns [col, col + kRun) of a row; `col` is a multiple of kRun.
  QUAVER_SHARED void factors(uint32_t row, uint32_t col, float (&out)[kRun]) const {
    const uint32_t sample = batch->first_sample + row / rows_per_sample;
    const bool path_dropped =
        path_threshold > 0 && philox(batch->dropout_key, ~0U, 0, sample, site).half_word(0) < path_threshold;
    const float scale = path_dropped ? 0.0F : survivor_scale;
    const RandomBits bits =
        philox(batch->dropout_key, first_run + col / kRun, first_row + row % rows_per_sample, sample, site);
    for (int i = 0; i < kRun; ++i) out[i] = bits.half_word(i) < threshold ? 0.0F : scale;
  }
};

}  // namespace quaver
