#pragma once

#include "kernels/device.h"
#include "layers/models/batch.h"
#include "layers/models/target_notes.h"
#include "layers/sequences.h"

namespace quaver {

// The samples of a pass, at fixed device addresses. Each tensor is one int32 a row, or absent; see Batch.
struct DeviceBatch {
  Tensor tokens;
  Tensor targets;
  Tensor decoder_tokens;
  Tensor predicted_rows;  // among all tokens of the pass
  Tensor token_types;
  Sequences sequences;
  Sequences decoder_sequences;
  TargetNotes notes;

  DeviceBatch() = default;
  // For a micro-batch of padded samples. FlatBatch makes the other kind.
  DeviceBatch(Device& device, const BatchLayout& layout, int64_t samples);

  // Takes the micro-batch of `batch` that starts at sample `first`.
  void upload(Device& device, const Batch& batch, int64_t first) const;
};

// Samples of token 0 with no targets.
Batch blank_batch(const BatchLayout& layout, int64_t samples);

// Whether each field that the layout calls for has its size.
bool has_layout(const Batch& batch, const BatchLayout& layout);

// What the loss is a mean over. A pair of answers counts as one.
int64_t count_targets(const Batch& batch);

}  // namespace quaver
