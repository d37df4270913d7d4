#include "fp8/scaling_meta.h"

#include <algorithm>
#include <cstddef>

namespace quaver {

float largest_payload(DType dtype) {
  if (is_fp8(dtype)) return fp8_max(dtype);
  return dtype == DType::f16 ? kLargestHalf : 0;
}

Tensor float_field(const Tensor& holder, std::size_t offset) {
  return {holder.data + offset, DType::f32, 1, 1, 1, holder.owner};
}

MetaFields fields_of(const Tensor& slot) {
  return {float_field(slot, offsetof(ScaleSlot, scale)), float_field(slot, offsetof(ScaleSlot, scale_inv)),
          float_field(slot, offsetof(ScaleSlot, amax))};
}

ScalingMeta::ScalingMeta(Device& device, DType dtype, int64_t window) : largest_(largest_payload(dtype)) {
  allocate(device, window);
}

void ScalingMeta::allocate(Device& device, int64_t window) {
  slot_ = device.place(ScaleSlot{});
  fields_ = fields_of(slot_);
  if (window <= 1) return;
  window_ = device.zeros(DType::f32, 1, window);
  remembered_ = std::make_shared<int64_t>(0);
}

ScalingMeta ScalingMeta::locked_to(MetaFields fields, float largest) {
  ScalingMeta meta;
  meta.fields_ = std::move(fields);
  meta.largest_ = largest;
  meta.locked_ = true;
  return meta;
}

ScaleSlot ScalingMeta::read(Device& device) const {
  const auto value = [&](const Tensor& field, float absent) {
    return field ? device.fetch<float>(field)[0] : absent;
  };
  return {value(fields_.scale_inv, 1), value(fields_.scale, 1), value(fields_.amax, 0)};
}

ScalingMeta ScalingMeta::clone(Device& device) const {
  ScalingMeta copy;
  if (!fields_.amax) return copy;
  copy.largest_ = largest_;
  copy.allocate(device, window_.cols);
  copy.overwrite(device, *this);
  if (window_) {
    device.run(Recast{.x = window_, .y = copy.window_, .kind = Recasting::copy});
    *copy.remembered_ = *remembered_;
  }
  return copy;
}

void ScalingMeta::overwrite(Device& device, const ScalingMeta& other) const {
  const auto copy = [&](const Tensor& from, const Tensor& to, float absent) {
    from ? device.run(Recast{.x = from, .y = to, .kind = Recasting::copy})
         : device.run(Initialize{to, absent});
  };
  copy(other.fields_.scale, fields_.scale, 1);
  copy(other.fields_.scale_inv, fields_.scale_inv, 1);
  copy(other.fields_.amax, fields_.amax, 0);
}

void ScalingMeta::clear_amax(Device& device) const {
  if (fields_.amax) device.run(Zero{fields_.amax});
}

void ScalingMeta::remember(Device& device) const {
  if (!window_) return;
  change(device, {.change = MetaChange::remember});
  ++*remembered_;
}

void ScalingMeta::rescale(Device& device) const {
  if (fields_.scale) change(device, {.change = MetaChange::rescale, .number = largest_});
}

void ScalingMeta::change(Device& device, ChangeMeta op) const {
  op.meta = fields_;
  op.window = window_;
  device.run(op);
}

MetaTable::MetaTable(Device& device, int64_t count) : fields_(device.allocate(DType::f32, 3, count)) {
  std::vector<float> values(3 * count);
  std::fill_n(values.begin(), 2 * count, 1.0F);
  device.upload(fields_, values.data());
}

ScalingMeta MetaTable::at(int64_t index, float largest) const {
  const Tensor column = fields_.col_range(index, 1);
  return ScalingMeta::locked_to({column.row_range(0, 1), column.row_range(1, 1), column.row_range(2, 1)},
                                largest);
}

}  // namespace quaver
