#pragma once

#include <span>

#include "kernels/device.h"
#include "layers/models/batch.h"

namespace quaver {

// On the device, the fields of a Batch that say more of each target. Those that the layout lacks are absent.
struct TargetNotes {
  Tensor spans;
  Tensor sides;
  Tensor references;

  TargetNotes() = default;
  TargetNotes(Device& device, const BatchLayout& layout, int64_t rows);

  explicit operator bool() const { return spans || sides; }
  // Takes the notes of these places in batch.targets, and zeros up to `rows`. Returns those rows.
  TargetNotes upload(Device& device, const Batch& batch, std::span<const int64_t> places, int64_t rows) const;
};

}  // namespace quaver
