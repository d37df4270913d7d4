#pragma once

#include "kernels/cuda/common/codes.cuh"

namespace quaver::cuda {

// A run of any stored type, loaded without conversion so that several loads are in flight at once.
struct StoredRun {
  uint4 low;
  uint4 high;

  __device__ static StoredRun load(const View& view, int row, int col) {
    if (view.packed && is_16_bit(view.dtype)) return {Packed<DType::f16>::load(view, row, col)};
    if (view.dtype == DType::e4m3) {
      const uint2 codes = Codes::load(view, row, col);
      return {{codes.x, codes.y}};
    }
    const Loose::Raw raw = Loose::load(view, row, col);
    const auto bits = [&](int i) { return __float_as_uint(raw.values[i]); };
    return {{bits(0), bits(1), bits(2), bits(3)}, {bits(4), bits(5), bits(6), bits(7)}};
  }

  __device__ void unpack(const View& view, Values& values) const {
    if (view.packed && view.dtype == DType::bf16) return Packed<DType::bf16>::unpack(low, values);
    if (view.packed && view.dtype == DType::f16) return Packed<DType::f16>::unpack(low, values);
    if (view.dtype == DType::e4m3) return Codes::unpack({low.x, low.y}, values);
    const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < kRun; ++i) values[i] = __uint_as_float(words[i]);
  }

  __device__ static void store(const View& view, int row, int col, Values& v) {
    if (view.packed && view.dtype == DType::bf16) return Packed<DType::bf16>::store(view, row, col, v);
    if (view.packed && view.dtype == DType::f16) return Packed<DType::f16>::store(view, row, col, v);
    if (view.dtype != DType::e4m3) return Loose::store(view, row, col, v);
    Codes::store(view, row, col, v);
  }
};

}  // namespace quaver::cuda
