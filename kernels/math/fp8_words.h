#pragma once

#include "core/codec.h"

// Four FP8 codes in a word, the first in the lowest byte, for GPUs that have no instruction to convert them.
namespace quaver {

template <typename Codec>
QUAVER_SHARED uint32_t encode_word(float a, float b, float c, float d) {
  return Codec::encode(a) | Codec::encode(b) << 8 | Codec::encode(c) << 16 | Codec::encode(d) << 24;
}

template <typename Codec>
QUAVER_SHARED void decode_word(uint32_t word, float* values) {
  for (int i = 0; i < 4; ++i) values[i] = Codec::decode(word >> 8 * i & 0xFF);
}

}  // namespace quaver
