#pragma once

#include <array>

#include "layers/models/device_batch.h"

namespace quaver {

// The rows that a flat pass has, or that samples need of it.
struct PassRows {
  int64_t tokens = 0;
  int64_t decoder = 0;
  int64_t head = 0;  // those picked for the head. In a pass, 0 gives the head every row of the last stack.

  auto operator<=>(const PassRows&) const = default;
};
inline constexpr std::array kRowKinds = {&PassRows::tokens, &PassRows::decoder, &PassRows::head};

// What sample `index` needs: its rows without the padding, or none if it has no target. With `causal`, the
// rows after the last target change no loss either.
PassRows rows_needed(const Batch& batch, int64_t index, const BatchLayout& layout, bool causal);

// Samples of any length, end to end at fixed device addresses. A pass takes the first rows of each field.
class FlatBatch {
 public:
  FlatBatch(Device& device, const BatchLayout& layout, bool causal, const PassRows& capacity);

  // Takes samples [first, first + count) of `batch`, which must fit `rows`, and fills the rest.
  DeviceBatch upload(Device& device, const Batch& batch, int64_t first, int64_t count,
                     const PassRows& rows) const;

 private:
  BatchLayout layout_;
  bool causal_;
  DeviceBatch all_;
};

}  // namespace quaver
