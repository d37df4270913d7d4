#pragma once

#include <utility>

#include "fp8/scaling_meta.h"

namespace quaver {

// A payload of any floating-point type and a meta. Its value is payload * scale_inv. Like a Tensor it is a
// view, and its methods only queue ops, except those that return numbers.
class ScalingTensor {
 public:
  ScalingTensor() = default;
  // A plain tensor is one of scale 1.
  ScalingTensor(Tensor payload, ScalingMeta meta = {})
      : payload_(std::move(payload)), meta_(std::move(meta)) {}
  static ScalingTensor zeros(Device& device, DType dtype, int64_t rows, int64_t cols, int64_t window = 1);

  explicit operator bool() const { return static_cast<bool>(payload_); }
  const Tensor& payload() const { return payload_; }
  const ScalingMeta& meta() const { return meta_; }
  // Throws if the present one is locked.
  void replace_meta(ScalingMeta meta);
  // As the argument of an op.
  Scaled view() const { return {payload_, meta_.fields()}; }
  std::vector<float> values(Device& device) const;

  // Quantises another's values, which must not share this meta: measured first, unless the meta is delayed.
  void assign(Device& device, const ScalingTensor& source) const;
  // Its last step alone, under the present scale. Ranks that agree on an amax rescale and then call this.
  void encode(Device& device, const ScalingTensor& source) const;
  void add_to(Device& device, const Tensor& sum) const;
  void clear(Device& device) const;

  // To its own type, itself. From a wider type with an amax it takes one pass, and else it measures first.
  ScalingTensor cast(Device& device, DType dtype) const;
  // The FP8 cast of a wide matrix and its transpose, from one read and with one meta. Like `transpose` it
  // needs a width that is a multiple of 16, which `pad` gives.
  static std::pair<ScalingTensor, ScalingTensor> cast_transpose(Device& device, const Tensor& values,
                                                                DType dtype);

  // These change only the meta, and so every tensor that shares it. A tensor must hold one FP32 number.
  void multiply(Device& device, float factor) const;
  void multiply(Device& device, const Tensor& factor) const;
  void divide(Device& device, float divisor) const;
  void divide(Device& device, const Tensor& divisor) const;
  // Divides by the loss scale, and sets `found_inf` to 1 if scale_inv or the amax is then not finite.
  void unscale(Device& device, const Tensor& loss_scale, const Tensor& found_inf) const;
  // From the amax alone.
  bool has_inf_or_nan(Device& device) const;

  // These have a copy of the meta.
  ScalingTensor clone(Device& device) const;
  ScalingTensor abs(Device& device) const;
  // These share it.
  ScalingTensor col_range(int64_t first, int64_t count) const {
    return {payload_.col_range(first, count), meta_};
  }
  ScalingTensor flatten() const { return {payload_.reshaped(1, payload_.size()), meta_}; }
  ScalingTensor pad(Device& device, int64_t rows, int64_t cols) const;
  ScalingTensor transpose(Device& device) const;  // of FP8 only

  // A byte for each element.
  Tensor is_nan(Device& device) const;

 private:
  Tensor new_payload(Device& device, DType dtype) const;
  void measure(Device& device, const ScalingTensor& source) const;

  Tensor payload_;
  ScalingMeta meta_;
};

}  // namespace quaver
