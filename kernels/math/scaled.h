#pragma once

#include "core/codec.h"
#include "kernels/math/scaling.h"

// The arithmetic of scaled tensors, whose value is payload * scale_inv.
namespace quaver {

constexpr float kLargestHalf = 65504;

// The fields of a meta in device memory. A null scale or inverse is 1.
struct MetaPointers {
  float* scale = nullptr;  // for the next cast
  float* scale_inv = nullptr;
  float* amax = nullptr;  // of the values, with NaN counted as infinity
};

QUAVER_SHARED float or_one(const float* field) { return field != nullptr ? *field : 1.0F; }

// The largest power of two that keeps a usable `amax` within `largest`. Its inverse is a normal number.
QUAVER_SHARED float power_of_two_scale(float amax, float largest) {
  return std::fmin(scale_for(amax, largest, ScaleRule::pow2, 0), 0x1p120F);
}

// One element's bits, of a type that is known only at run time.
QUAVER_SHARED uint32_t load_code(const void* data, DType dtype, int64_t index) {
  if (size_of(dtype) == 1) return static_cast<const uint8_t*>(data)[index];
  if (size_of(dtype) == 2) return static_cast<const uint16_t*>(data)[index];
  return bits_of(static_cast<const float*>(data)[index]);
}

QUAVER_SHARED void store_code(void* data, DType dtype, int64_t index, uint32_t code) {
  if (size_of(dtype) == 1) {
    static_cast<uint8_t*>(data)[index] = static_cast<uint8_t>(code);
  } else if (size_of(dtype) == 2) {
    static_cast<uint16_t*>(data)[index] = static_cast<uint16_t>(code);
  } else {
    static_cast<float*>(data)[index] = float_from_bits(code);
  }
}

QUAVER_SHARED float value_of(uint32_t code, DType dtype) {
  switch (dtype) {
    case DType::bf16: return BFloat16::decode(code);
    case DType::f16: return Half::decode(code);
    case DType::e4m3: return E4M3::decode(code);
    case DType::e5m2: return E5M2::decode(code);
    default: return float_from_bits(code);
  }
}

// A finite value saturates in FP16 too, since a delayed scale may be too large for it.
QUAVER_SHARED uint32_t code_of(float value, DType dtype) {
  switch (dtype) {
    case DType::bf16: return BFloat16::encode(value);
    case DType::f16:
      return Half::encode(is_finite(value) ? std::fmax(std::fmin(value, kLargestHalf), -kLargestHalf)
                                           : value);
    case DType::e4m3: return E4M3::encode(value);
    case DType::e5m2: return E5M2::encode(value);
    default: return bits_of(value);
  }
}

enum class Recasting : uint8_t {
  convert,  // the payload times (x's scale_inv * y's scale), rounded once
  add,      // the same, added to y's payload; NaN if x's amax is not finite, which codes hide
  copy,     // the bits
  abs,      // the bits without the sign
  is_nan,   // a byte of 1 or 0
};

// A matrix of any type, which may be absent.
struct Elements {
  void* data = nullptr;
  int64_t stride = 0;
  DType dtype = DType::f32;
  MetaPointers meta;
};

// Writes one element of y, if there is a y, and returns the amax_bits of x's value there.
QUAVER_SHARED uint32_t recast_element(Recasting kind, const Elements& x, const Elements& y, int64_t row,
                                      int64_t col) {
  uint32_t code = load_code(x.data, x.dtype, row * x.stride + col);
  const float payload = value_of(code, x.dtype);
  const float scale_inv = or_one(x.meta.scale_inv);
  if (y.data != nullptr) {
    const int64_t index = row * y.stride + col;
    const float scaled = payload * (scale_inv * or_one(y.meta.scale));
    switch (kind) {
      case Recasting::convert: code = code_of(scaled, y.dtype); break;
      case Recasting::add: {
        const float sum = value_of(load_code(y.data, y.dtype, index), y.dtype) + scaled;
        code = code_of(is_finite(or_one(x.meta.amax)) ? sum : float_from_bits(kMagnitudeMask), y.dtype);
        break;
      }
      case Recasting::copy: break;
      case Recasting::abs: code &= ~(1U << (8 * size_of(x.dtype) - 1)); break;
      case Recasting::is_nan: code = (bits_of(payload) & kMagnitudeMask) > kInfinityBits ? 1 : 0; break;
    }
    store_code(y.data, y.dtype, index, code);
  }
  return amax_bits(payload * scale_inv);
}

enum class MetaChange : uint8_t {
  multiply,  // the value, by way of scale_inv; the amaxes follow
  divide,
  remember,  // the amax joins the front of the window
  rescale,   // for the window's largest amax, or without one for the meta's; kept if that is 0 or not finite
  positive,  // scale_inv loses its sign
};

// `number` is the factor, the divisor, or the largest payload to scale for. Returns whether the meta is
// finite.
QUAVER_SHARED bool change_meta(MetaChange change, const MetaPointers& meta, float* window, int64_t length,
                               float number) {
  const auto applied = [&](float value) {
    return change == MetaChange::divide ? value / number : value * number;
  };
  const auto magnitude = [](float value) { return float_from_bits(amax_bits(value)); };
  switch (change) {
    case MetaChange::multiply:
    case MetaChange::divide:
      *meta.scale_inv = applied(*meta.scale_inv);
      *meta.amax = magnitude(applied(*meta.amax));
      for (int64_t i = 0; i < length; ++i) window[i] = magnitude(applied(window[i]));
      break;
    case MetaChange::remember:
      for (int64_t i = length - 1; i >= 0; --i) window[i] = i > 0 ? window[i - 1] : *meta.amax;
      break;
    case MetaChange::rescale: {
      const float amax = length > 0 ? choose_amax(window, length, AmaxRule::max) : *meta.amax;
      if (number > 0 && usable_amax(amax)) *meta.scale = power_of_two_scale(amax, number);
      *meta.scale_inv = 1 / *meta.scale;
      break;
    }
    case MetaChange::positive: *meta.scale_inv = std::fabs(*meta.scale_inv); break;
  }
  return is_finite(*meta.scale_inv) && is_finite(*meta.amax);
}

// Gradients on their way to the rank that sums them. A packet is a row of blocks, each an FP32 inverse scale
// and the E4M3 codes of 1024 values, with zeros after the last. So any run of whole blocks is a packet too.
constexpr int64_t kPacketBlock = 1024;

struct PacketBlock {
  float scale_inv;
  uint8_t codes[kPacketBlock];

  QUAVER_SHARED float value(int64_t index) const { return E4M3::decode(codes[index]) * scale_inv; }
};

QUAVER_SHARED constexpr int64_t packet_bytes(int64_t values) {
  return ceil_div(values, kPacketBlock) * int64_t{sizeof(PacketBlock)};
}

// The scale of a block whose largest amax_bits are `bits`. An infinity or a NaN makes it NaN, and with it
// the sum: the codes alone would hide an infinity.
QUAVER_SHARED float packet_scale(uint32_t bits) {
  if (bits >= kInfinityBits) return float_from_bits(kMagnitudeMask);
  return bits > 0 ? power_of_two_scale(float_from_bits(bits), fp8_max(DType::e4m3)) : 1.0F;
}

}  // namespace quaver
