#include "fp8/scaling_tensor.h"

#include "core/error.h"

namespace quaver {
namespace {

// Room for the transpose of `codes`, with the padding that FP8 rows need.
Tensor new_transpose(Device& device, const Tensor& codes) {
  if (!is_fp8(codes.dtype)) throw Error("only FP8 can be transposed, and this is {}", codes.describe());
  return device.allocate(codes.dtype, codes.cols, round_up(codes.rows, kFp8Multiple));
}

}  // namespace

ScalingTensor ScalingTensor::zeros(Device& device, DType dtype, int64_t rows, int64_t cols, int64_t window) {
  return {device.zeros(dtype, rows, cols), ScalingMeta(device, dtype, window)};
}

void ScalingTensor::replace_meta(ScalingMeta meta) {
  if (meta_.locked()) throw Error("a locked meta can be overwritten, but not replaced");
  meta_ = std::move(meta);
}

Tensor ScalingTensor::new_payload(Device& device, DType dtype) const {
  return device.allocate(dtype, payload_.rows, payload_.cols);
}

std::vector<float> ScalingTensor::values(Device& device) const {
  std::vector<float> values = device.read_floats(payload_);
  const float scale_inv = meta_.read(device).scale_inv;
  for (float& value : values) value *= scale_inv;
  return values;
}

void ScalingTensor::measure(Device& device, const ScalingTensor& source) const {
  meta_.clear_amax(device);
  device.run(Recast{.x = source.view(), .amax = meta_.fields().amax});
  meta_.remember(device);
  meta_.rescale(device);
}

void ScalingTensor::assign(Device& device, const ScalingTensor& source) const {
  if (!meta_.delayed()) {
    measure(device, source);
    return encode(device, source);
  }
  meta_.rescale(device);
  meta_.clear_amax(device);
  device.run(Recast{source.view(), view(), meta_.fields().amax});
  meta_.remember(device);
}

void ScalingTensor::encode(Device& device, const ScalingTensor& source) const {
  device.run(Recast{source.view(), view()});
}

void ScalingTensor::add_to(Device& device, const Tensor& sum) const {
  device.run(Recast{.x = view(), .y = sum, .kind = Recasting::add});
}

void ScalingTensor::clear(Device& device) const {
  device.run(Zero{payload_});
  meta_.clear_amax(device);
  meta_.rescale(device);  // a scale_inv that is not finite would make the zeros NaN
}

ScalingTensor ScalingTensor::cast(Device& device, DType dtype) const {
  if (dtype == payload_.dtype) return *this;
  ScalingTensor result(new_payload(device, dtype), ScalingMeta(device, dtype));
  const Tensor& amax = meta_.fields().amax;
  if (!amax) {
    result.assign(device, *this);
    return result;
  }
  if (is_fp8(payload_.dtype)) {
    result.measure(device, *this);
    // Codes hide an infinity. The old amax times 0 is NaN if there was one, and else raises nothing.
    device.run(Recast{.x = {amax, {.scale_inv = device.zeros(DType::f32, 1, 1)}},
                      .amax = result.meta_.fields().amax});
  } else {
    device.run(Recast{.x = amax, .y = result.meta_.fields().amax, .kind = Recasting::copy});
    result.meta_.rescale(device);
  }
  result.encode(device, *this);
  return result;
}

std::pair<ScalingTensor, ScalingTensor> ScalingTensor::cast_transpose(Device& device, const Tensor& values,
                                                                      DType dtype) {
  const ScalingTensor rows(device.allocate(dtype, values.rows, values.cols), ScalingMeta(device, dtype));
  const Tensor columns = new_transpose(device, rows.payload_);
  rows.measure(device, values);
  device.run(Cast{values, {.rows = rows.payload_, .columns = columns, .slot = rows.meta_.slot()}});
  return {rows, {columns.col_range(0, values.rows), rows.meta_}};
}

void ScalingTensor::multiply(Device& device, float factor) const {
  meta_.change(device, {.change = MetaChange::multiply, .number = factor});
}

void ScalingTensor::multiply(Device& device, const Tensor& factor) const {
  meta_.change(device, {.change = MetaChange::multiply, .device_number = factor});
}

void ScalingTensor::divide(Device& device, float divisor) const {
  meta_.change(device, {.change = MetaChange::divide, .number = divisor});
}

void ScalingTensor::divide(Device& device, const Tensor& divisor) const {
  meta_.change(device, {.change = MetaChange::divide, .device_number = divisor});
}

void ScalingTensor::unscale(Device& device, const Tensor& loss_scale, const Tensor& found_inf) const {
  meta_.change(device, {.change = MetaChange::divide, .device_number = loss_scale, .found_inf = found_inf});
}

bool ScalingTensor::has_inf_or_nan(Device& device) const {
  if (!meta_.fields().amax) throw Error("a plain tensor has no amax to tell whether it is finite");
  return !is_finite(meta_.read(device).amax);
}

ScalingTensor ScalingTensor::clone(Device& device) const {
  ScalingTensor copy(new_payload(device, payload_.dtype), meta_.clone(device));
  device.run(Recast{.x = payload_, .y = copy.payload_, .kind = Recasting::copy});
  return copy;
}

ScalingTensor ScalingTensor::abs(Device& device) const {
  ScalingTensor result(new_payload(device, payload_.dtype), meta_.clone(device));
  device.run(Recast{.x = payload_, .y = result.payload_, .kind = Recasting::abs});
  // A negative factor left its sign in scale_inv.
  if (result.meta_.fields().scale_inv) result.meta_.change(device, {.change = MetaChange::positive});
  return result;
}

ScalingTensor ScalingTensor::pad(Device& device, int64_t rows, int64_t cols) const {
  const Tensor padded = device.zeros(payload_.dtype, rows, cols);
  device.run(Recast{.x = payload_,
                    .y = padded.row_range(0, payload_.rows).col_range(0, payload_.cols),
                    .kind = Recasting::copy});
  return {padded, meta_};
}

ScalingTensor ScalingTensor::transpose(Device& device) const {
  const Tensor columns = new_transpose(device, payload_);
  device.run(Transpose{payload_, columns});
  return {columns.col_range(0, payload_.rows), meta_};
}

Tensor ScalingTensor::is_nan(Device& device) const {
  Tensor flags = new_payload(device, DType::u8);
  device.run(Recast{.x = payload_, .y = flags, .kind = Recasting::is_nan});
  return flags;
}

}  // namespace quaver
