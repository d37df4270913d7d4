#pragma once

#include "kernels/device.h"

namespace quaver {

// The largest payload that a type is scaled for, or 0 for BF16 and FP32, whose scale stays 1.
float largest_payload(DType dtype);

// A scaled tensor's scale, inverse scale and amaxes, on the device. Copies share them. Scales are powers of
// two.
class ScalingMeta {
 public:
  // That of a plain tensor: scale 1, and no amax.
  ScalingMeta() = default;
  // With a window above 1, casts are delayed once it has filled.
  ScalingMeta(Device& device, DType dtype, int64_t window = 1);
  // Over fields that belong to a larger array, which is saved or reduced as a whole.
  static ScalingMeta locked_to(MetaFields fields, float largest);

  bool locked() const { return locked_; }
  const MetaFields& fields() const { return fields_; }
  // The ScaleSlot that holds the fields of a meta that is not locked.
  const Tensor& slot() const { return slot_; }
  // Waits for the device.
  ScaleSlot read(Device& device) const;

  // The copy is not locked.
  ScalingMeta clone(Device& device) const;
  // Takes the other's scale, inverse and amax. A locked meta allows this.
  void overwrite(Device& device, const ScalingMeta& other) const;

  // Whether the next cast takes its scale from earlier amaxes, and so needs no pass to measure.
  bool delayed() const { return window_ && *remembered_ >= window_.cols; }
  void clear_amax(Device& device) const;
  // Adds the amax to the window.
  void remember(Device& device) const;
  // Sets both scales from the amaxes, for a payload that is about to be written. An amax that is 0 or not
  // finite keeps the scale.
  void rescale(Device& device) const;
  // `op` lacks only the meta and its window.
  void change(Device& device, ChangeMeta op) const;

 private:
  void allocate(Device& device, int64_t window);

  MetaFields fields_;
  Tensor slot_;
  Tensor window_;  // absent at length 1
  std::shared_ptr<int64_t> remembered_;
  float largest_ = 0;
  bool locked_ = false;
};

// The locked metas of many tensors. Their amaxes lie in one row, which one collective reduces.
class MetaTable {
 public:
  MetaTable() = default;
  MetaTable(Device& device, int64_t count);

  ScalingMeta at(int64_t index, DType dtype) const { return at(index, largest_payload(dtype)); }
  ScalingMeta at(int64_t index, float largest) const;
  Tensor amaxes() const { return fields_.row_range(2, 1); }

 private:
  Tensor fields_;  // [3, count]: scales, inverses and amaxes
};

// One FP32 member of a struct on the device.
Tensor float_field(const Tensor& holder, std::size_t offset);
// Those of a ScaleSlot.
MetaFields fields_of(const Tensor& slot);

}  // namespace quaver
