#pragma once

#include <cstdint>

// Marks a function that the CPU and CUDA backends share, so that both follow one definition.
#ifdef __CUDACC__
#define QUAVER_SHARED __host__ __device__ inline
#else
#define QUAVER_SHARED inline
#endif

namespace quaver {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

QUAVER_SHARED constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
QUAVER_SHARED constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

QUAVER_SHARED uint32_t bits_of(float value) {
  uint32_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}

QUAVER_SHARED float float_from_bits(uint32_t bits) {
  float value = 0;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

constexpr uint32_t kMagnitudeMask = 0x7FFFFFFF;
constexpr uint32_t kInfinityBits = 0x7F800000;

QUAVER_SHARED bool is_finite(float value) { return (bits_of(value) & kMagnitudeMask) < kInfinityBits; }

}  // namespace quaver
