#pragma once

#include "kernels/device.h"
#include "layers/models/batch.h"

namespace quaver {

// A micro-batch at fixed device addresses. Each field is one int32 a row, or absent; see Batch.
struct DeviceBatch {
  int64_t samples = 0;
  Tensor tokens;
  Tensor targets;
  Tensor decoder_tokens;
  Tensor predicted_rows;  // among all tokens of the micro-batch
  Tensor token_types;
  Tensor lengths;
  Tensor segments;
  Tensor positions;

  DeviceBatch() = default;
  DeviceBatch(Device& device, const BatchLayout& layout, int64_t sample_count);

  // Takes samples [first, first + samples) of `batch`.
  void upload(Device& device, const Batch& batch, int64_t first) const;
};

// Samples of token 0 with no targets.
Batch blank_batch(const BatchLayout& layout, int64_t samples);

int64_t count_targets(const Batch& batch);

}  // namespace quaver
