#pragma once

#include <algorithm>

#include "core/portable.h"

namespace quaver::cpu {

// e^x to about two units in the last place, 0 below -87 and finite above 88. Unlike std::exp, loops
// over it vectorise, and it gives the same bits with every C library.
inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const float clamped = std::min(std::max(x, -87.0F), 88.0F);
  const float shifted = clamped * 1.44269504F + kRounder;
  const float whole = shifted - kRounder;
  // ln 2 in two parts, the first short enough for an exact product.
  const float r = clamped - whole * 0.693359375F + whole * 2.12194440e-4F;
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = series * r + term;
  const float power = float_from_bits((bits_of(shifted) + 127) << 23);
  return x < -87.0F ? 0.0F : series * power;
}

}  // namespace quaver::cpu
