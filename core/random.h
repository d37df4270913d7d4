#pragma once

#include <cmath>

#include "core/portable.h"

// Counter-based random numbers: a value depends only on its key and its coordinates, never on what
// was drawn before. That makes resume, recompute and any split over ranks repeat exactly.
namespace quaver {

struct RandomBits {
  uint32_t word[4];

  // The 128 bits as eight 16-bit draws.
  QUAVER_SHARED uint32_t half_word(int index) const { return (word[index / 2] >> (index % 2 * 16)) & 0xFFFF; }
};

// Philox 4x32 with ten rounds (Salmon et al., 2011).
QUAVER_SHARED RandomBits philox(uint64_t key, uint32_t c0, uint32_t c1, uint32_t c2, uint32_t c3) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t low = uint64_t{0xD2511F53} * c0;
    const uint64_t high = uint64_t{0xCD9E8D57} * c2;
    c0 = static_cast<uint32_t>(high >> 32) ^ c1 ^ key0;
    c1 = static_cast<uint32_t>(high);
    c2 = static_cast<uint32_t>(low >> 32) ^ c3 ^ key1;
    c3 = static_cast<uint32_t>(low);
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return {{c0, c1, c2, c3}};
}

// 64 random bits for element `index` of `stream`. Also derives one key from another.
QUAVER_SHARED uint64_t random_u64(uint64_t key, uint64_t stream, uint64_t index) {
  const RandomBits bits = philox(key, static_cast<uint32_t>(index), static_cast<uint32_t>(index >> 32),
                                 static_cast<uint32_t>(stream), static_cast<uint32_t>(stream >> 32));
  return uint64_t{bits.word[1]} << 32 | bits.word[0];
}

// Uniform in [0, 1).
QUAVER_SHARED double random_uniform(uint64_t key, uint64_t stream, uint64_t index) {
  return static_cast<double>(random_u64(key, stream, index) >> 11) * 0x1p-53;
}

// Standard normal, by Box and Muller. FP64 hides the devices' different last bits in log and cos.
QUAVER_SHARED float random_normal(uint64_t key, uint64_t stream, uint64_t index) {
  const uint64_t bits = random_u64(key, stream, index);
  const double radius = std::sqrt(-2 * std::log((static_cast<double>(bits >> 32) + 0.5) * 0x1p-32));
  return static_cast<float>(radius *
                            std::cos(6.283185307179586 * static_cast<double>(bits & 0xFFFFFFFF) * 0x1p-32));
}

}  // namespace quaver
