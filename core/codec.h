#pragma once

#include "core/portable.h"

// Conversions between FP32 and the narrow floating-point types. All round to nearest, ties to even.
// They are free of branches so that loops over them vectorise.
namespace quaver {

// A type of `kBits` bits. Magnitudes above `kClampBits` (an FP32 pattern) are clamped to it, and codes
// above `kLastNumber` are NaN.
template <int kBits, int kMantissa, int kBias, uint32_t kClampBits, uint32_t kLastNumber, bool kHasInfinity>
struct NarrowFloat {
  static constexpr int kShift = 23 - kMantissa;
  static constexpr uint32_t kSign = 1U << (kBits - 1);
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr uint32_t kLeastNormalBits = kRebias + (1U << 23);
  // In FP32 the last place of this number is one subnormal step, so adding it does the rounding.
  static constexpr uint32_t kSubnormalAnchor = kLeastNormalBits + (uint32_t{kShift} << 23);

  QUAVER_SHARED static uint32_t encode(float value) {
    const uint32_t raw = bits_of(value) & kMagnitudeMask;
    const uint32_t magnitude = raw < kClampBits ? raw : kClampBits;
    const uint32_t subnormal =
        bits_of(float_from_bits(magnitude) + float_from_bits(kSubnormalAnchor)) - kSubnormalAnchor;
    const uint32_t odd = (magnitude >> kShift) & 1;
    const uint32_t normal = (magnitude - kRebias + (1U << (kShift - 1)) - 1 + odd) >> kShift;
    const uint32_t sign = (bits_of(value) >> (32 - kBits)) & kSign;
    const uint32_t is_subnormal = 0U - static_cast<uint32_t>(magnitude < kLeastNormalBits);
    const uint32_t code = sign | (subnormal & is_subnormal) | (normal & ~is_subnormal);
    const uint32_t is_nan = 0U - static_cast<uint32_t>(raw > kInfinityBits);
    return ((kSign - 1) & is_nan) | (code & ~is_nan);
  }

  QUAVER_SHARED static float decode(uint32_t code) {
    const uint32_t magnitude = code & (kSign - 1);
    const uint32_t subnormal =
        bits_of(float_from_bits(kSubnormalAnchor + magnitude) - float_from_bits(kSubnormalAnchor));
    const uint32_t is_subnormal = 0U - static_cast<uint32_t>(magnitude < (1U << kMantissa));
    uint32_t bits = (subnormal & is_subnormal) | (((magnitude << kShift) + kRebias) & ~is_subnormal);
    bits = kHasInfinity && magnitude == kLastNumber ? kInfinityBits : bits;
    bits = magnitude > kLastNumber ? kMagnitudeMask : bits;
    return float_from_bits(bits | (code & kSign) << (32 - kBits));
  }
};

// FP8 saturates: overflow and infinity become the largest finite value, 448 or 57344.
using E4M3 = NarrowFloat<8, 3, 7, 0x43E00000, 0x7E, false>;
using E5M2 = NarrowFloat<8, 2, 15, 0x47600000, 0x7C, true>;
// FP16 overflows to infinity, which is how loss scaling notices.
using Half = NarrowFloat<16, 10, 15, 0x47800000, 0x7C00, true>;

struct BFloat16 {
  QUAVER_SHARED static uint32_t encode(float value) {
    const uint32_t bits = bits_of(value);
    return (bits & kMagnitudeMask) > kInfinityBits ? 0x7FFF : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  }
  QUAVER_SHARED static float decode(uint32_t code) { return float_from_bits(code << 16); }
};

}  // namespace quaver
