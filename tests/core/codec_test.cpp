#include "core/codec.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "core/random.h"

namespace quaver {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The value of a code from the definition of the format, in FP64.
double by_definition(uint32_t magnitude, int mantissa_bits, int bias) {
  const int exponent = static_cast<int>(magnitude >> mantissa_bits);
  const double fraction = std::ldexp(magnitude & ((1U << mantissa_bits) - 1), -mantissa_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <typename Codec>
void expect_exact_codes_and_ties(uint32_t largest, uint32_t sign, int mantissa_bits, int bias) {
  for (uint32_t code = 0; code <= largest; ++code) {
    const auto value = static_cast<float>(by_definition(code, mantissa_bits, bias));
    ASSERT_EQ(bits_of(Codec::decode(code)), bits_of(value)) << code;
    ASSERT_EQ(bits_of(Codec::decode(code | sign)), bits_of(-value)) << code;
    ASSERT_EQ(Codec::encode(value), code);
    ASSERT_EQ(Codec::encode(-value), code | sign);
    if (code == largest) break;
    const auto tie = static_cast<float>((value + by_definition(code + 1, mantissa_bits, bias)) / 2);
    ASSERT_EQ(Codec::encode(tie), code + code % 2);
    ASSERT_EQ(Codec::encode(std::nextafter(tie, 0.0F)), code);
    ASSERT_EQ(Codec::encode(std::nextafter(tie, kInfinity)), code + 1);
  }
}

TEST(Codec, EveryFiniteCodeAndEveryTieFollowsTheDefinition) {
  expect_exact_codes_and_ties<E4M3>(0x7E, 0x80, 3, 7);
  expect_exact_codes_and_ties<E5M2>(0x7B, 0x80, 2, 15);
  expect_exact_codes_and_ties<Half>(0x7BFF, 0x8000, 10, 15);
  expect_exact_codes_and_ties<BFloat16>(0x7F7F, 0x8000, 7, 127);
}

TEST(Codec, EveryNonFiniteCodeDecodes) {
  for (const uint32_t code : {0x7F, 0xFF}) EXPECT_TRUE(std::isnan(E4M3::decode(code)));
  for (const uint32_t code : {0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF})
    EXPECT_TRUE(std::isnan(E5M2::decode(code)));
  EXPECT_EQ(E5M2::decode(0x7C), kInfinity);
  EXPECT_EQ(E5M2::decode(0xFC), -kInfinity);
}

TEST(Codec, KnownBytes) {
  const std::array inputs = {1.0F,      0.1F,     17.0F,    19.0F,      500.0F,
                             kInfinity, 0x1p-10F, 0x3p-10F, -kInfinity, -NAN};
  const std::array<uint32_t, 10> e4m3 = {0x38, 0x1D, 0x58, 0x5A, 0x7E, 0x7E, 0x00, 0x02, 0xFE, 0x7F};
  const std::array<uint32_t, 10> e5m2 = {0x3C, 0x2E, 0x4C, 0x4D, 0x60, 0x7B, 0x14, 0x1A, 0xFB, 0x7F};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_EQ(E4M3::encode(inputs[i]), e4m3[i]) << inputs[i];
    EXPECT_EQ(E5M2::encode(inputs[i]), e5m2[i]) << inputs[i];
  }
}

TEST(Codec, HalfOverflowsToInfinity) {
  EXPECT_EQ(Half::decode(Half::encode(65519.0F)), 65504.0F);
  EXPECT_EQ(Half::decode(Half::encode(65520.0F)), kInfinity);
  EXPECT_EQ(Half::decode(Half::encode(-1e30F)), -kInfinity);
  EXPECT_TRUE(std::isnan(Half::decode(Half::encode(NAN))));
}

TEST(Codec, RandomValuesGoToTheNearestCode) {
  for (uint64_t i = 0; i < 2000; ++i) {
    const float value = std::ldexp(random_normal(1, 0, i), static_cast<int>(i % 26) - 14);
    const float error = std::abs(E4M3::decode(E4M3::encode(value)) - value);
    for (uint32_t code = 0; code < 256; ++code) {
      ASSERT_FALSE(std::abs(E4M3::decode(code) - value) < error) << value;
    }
  }
}

}  // namespace
}  // namespace quaver
