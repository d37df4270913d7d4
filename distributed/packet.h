#pragma once

#include "core/codec.h"
#include "kernels/math/scaling.h"

// Gradients on the wire. A packet of n values is their E4M3 codes, and then an FP32 inverse scale for each
// block of them. The scales travel with the codes, so ranks need not agree on any, and none saturates.
namespace quaver {

constexpr int64_t kPacketBlock = 1024;

QUAVER_SHARED int64_t packet_scales_offset(int64_t values) { return round_up(values, 16); }
QUAVER_SHARED int64_t packet_bytes(int64_t values) {
  return packet_scales_offset(values) + round_up(ceil_div(values, kPacketBlock) * 4, 16);
}

// The scale of a block whose largest amax_bits are `bits`. An infinity or a NaN makes it NaN, and with it
// the sum: the codes alone would hide an infinity.
QUAVER_SHARED float packet_scale(uint32_t bits) {
  if (bits >= kInfinityBits) return float_from_bits(kMagnitudeMask);
  return measured_scale(float_from_bits(bits), DType::e4m3, ScaleRule::pow2, 0);
}

// Value `index` of a packet of `values`.
QUAVER_SHARED float packet_value(const uint8_t* packet, int64_t values, int64_t index) {
  const auto* inverse_scales = reinterpret_cast<const float*>(packet + packet_scales_offset(values));
  return E4M3::decode(packet[index]) * inverse_scales[index / kPacketBlock];
}

}  // namespace quaver
