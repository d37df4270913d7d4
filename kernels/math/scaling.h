#pragma once

#include <cfloat>
#include <cmath>

#include "core/dtype.h"
#include "kernels/kinds.h"
#include "kernels/math/state.h"

// How an amax becomes a scale.
namespace quaver {

constexpr int64_t kScaleBlock = 128;  // the side of a block in blockwise scaling

// What one inverse scale of an FP8 matrix [R, K] covers, K being the dimension that a GEMM reduces.
// The layouts are cuBLASLt's.
enum class ScaleLayout : uint8_t {
  tensor,  // all of it; a ScaleSlot
  strips,  // 1 x 128; FP32 [ceil(K / 128), R]
  tiles,   // 128 x 128; FP32 [ceil(R / 128), ceil(K / 128) rounded up to 4]
};

// Where element (row, k) finds its inverse scale, among block scales whose rows are `stride` apart.
QUAVER_SHARED int64_t block_scale_index(ScaleLayout layout, int64_t stride, int64_t row, int64_t k) {
  if (layout == ScaleLayout::strips) return k / kScaleBlock * stride + row;
  return row / kScaleBlock * stride + k / kScaleBlock;
}

// Bits that order like magnitudes, with NaN counted as infinity.
QUAVER_SHARED uint32_t amax_bits(float value) {
  const uint32_t bits = bits_of(value) & kMagnitudeMask;
  return bits < kInfinityBits ? bits : kInfinityBits;
}

QUAVER_SHARED bool usable_amax(float amax) { return is_finite(amax) && amax > 0; }

// The amax to scale for, from a window whose first entry is the newest. Entries that are still 0 count.
QUAVER_SHARED float choose_amax(const float* window, int64_t length, AmaxRule rule) {
  float amax = window[0];
  for (int64_t i = 1; rule != AmaxRule::most_recent && i < length; ++i) {
    amax = rule == AmaxRule::max ? std::fmax(amax, window[i]) : std::fmin(amax, window[i]);
  }
  return amax;
}

// The scale that maps a usable `amax` to 2^-margin of `largest`. It and its inverse are finite.
QUAVER_SHARED float scale_for(float amax, float largest, ScaleRule rule, int margin) {
  double scale = std::ldexp(static_cast<double>(largest), -margin) / amax;
  if (rule == ScaleRule::pow2) {
    int exponent = 0;
    std::frexp(scale, &exponent);
    scale = std::ldexp(1.0, exponent - 1);
  }
  if (scale > FLT_MAX) return FLT_MAX;
  return scale < FLT_MIN ? FLT_MIN : static_cast<float>(scale);
}

// The scale of values whose amax has just been measured.
QUAVER_SHARED float measured_scale(float amax, DType dtype, ScaleRule rule, int margin) {
  return usable_amax(amax) ? scale_for(amax, fp8_max(dtype), rule, margin) : 1.0F;
}

QUAVER_SHARED void set_scale(ScaleSlot& slot, float scale) {
  slot.scale = scale;
  slot.scale_inv = 1.0F / scale;
}

// Returns and clears the slot's amax, noting how much of the range up to `largest` it used.
QUAVER_SHARED float take_amax(ScaleSlot& slot, float largest) {
  const float amax = slot.amax;
  slot.range_used = amax * slot.scale / largest;
  slot.amax = 0;
  return amax;
}

}  // namespace quaver
