#pragma once

#include "kernels/cuda/common/sink.cuh"

namespace quaver::cuda {

// An access, like Packed, to a view of E4M3 codes whose runs are whole and aligned to 8 bytes.
struct Codes {
  using Raw = uint2;

  __device__ static Raw load(const View& view, int64_t row, int col) {
    return *reinterpret_cast<const uint2*>(view.at<uint8_t>(row, col));
  }

  __device__ static void unpack(const Raw& raw, Values& values) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
    decode_word<E4M3>(raw.x, values);
    decode_word<E4M3>(raw.y, values + 4);
#else
    const auto halves = [](uint32_t two_codes) {
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(two_codes) : "h"(static_cast<uint16_t>(two_codes)));
      return two_codes;
    };
    Packed<DType::f16>::unpack({halves(raw.x), halves(raw.x >> 16), halves(raw.y), halves(raw.y >> 16)},
                               values);
#endif
  }

  __device__ static void store(const View& view, int64_t row, int col, const Values& v) {
    *reinterpret_cast<uint2*>(view.at<uint8_t>(row, col)) = encode_run<false>(v);
  }
};

}  // namespace quaver::cuda
