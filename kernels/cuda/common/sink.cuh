#pragma once

#include <type_traits>

#include "kernels/cuda/common/reduce.cuh"
#include "kernels/math/fp8_words.h"
#include "kernels/ops/common.h"

// The device side of a CastOut.
namespace quaver::cuda {

// Four FP8 codes, the first in the lowest byte.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
// Out of line: such a card has FP8 only as the optimizer's storage, and copies would dwarf the kernels.
template <bool kE5m2>
__device__ __noinline__ uint32_t encode_four(float a, float b, float c, float d) {
  return encode_word<std::conditional_t<kE5m2, E5M2, E4M3>>(a, b, c, d);
}
#else
template <bool kE5m2>
__device__ uint32_t encode_four(float a, float b, float c, float d) {
  uint32_t word;
  if constexpr (kE5m2) {
    asm("{.reg .b16 lo, hi; cvt.rn.satfinite.e5m2x2.f32 lo, %2, %1; cvt.rn.satfinite.e5m2x2.f32 hi, %4, %3;"
        " mov.b32 %0, {lo, hi};}"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
  } else {
    asm("{.reg .b16 lo, hi; cvt.rn.satfinite.e4m3x2.f32 lo, %2, %1; cvt.rn.satfinite.e4m3x2.f32 hi, %4, %3;"
        " mov.b32 %0, {lo, hi};}"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
  }
  return word;
}
#endif

template <bool kE5m2>
__device__ uint2 encode_run(const Values& v) {
  return {encode_four<kE5m2>(v[0], v[1], v[2], v[3]), encode_four<kE5m2>(v[4], v[5], v[6], v[7])};
}

// A run's codes. It raises `amax`, and leaves the values scaled.
template <bool kE5m2>
__device__ uint2 quantize_run(Values& v, float scale, float& amax) {
#pragma unroll
  for (float& value : v) {
    amax = max_or_nan(amax, fabsf(value));
    value *= scale;
  }
  return encode_run<kE5m2>(v);
}

// Four rows of four bytes to four columns of four bytes.
__device__ inline uint4 transpose_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  const uint32_t ab_low = __byte_perm(a, b, 0x5140);
  const uint32_t ab_high = __byte_perm(a, b, 0x7362);
  const uint32_t cd_low = __byte_perm(c, d, 0x5140);
  const uint32_t cd_high = __byte_perm(c, d, 0x7362);
  return {__byte_perm(ab_low, cd_low, 0x5410), __byte_perm(ab_low, cd_low, 0x7632),
          __byte_perm(ab_high, cd_high, 0x5410), __byte_perm(ab_high, cd_high, 0x7632)};
}

// A thread takes this many consecutive rows at a time, which makes a word of each transposed column.
constexpr int kBand = 4;

// Calls `put(i, word)` with a band's codes in each column of a run.
template <typename Put>
__device__ void for_each_column(const uint2 (&codes)[kBand], Put put) {
  const uint4 low = transpose_bytes(codes[0].x, codes[1].x, codes[2].x, codes[3].x);
  const uint4 high = transpose_bytes(codes[0].y, codes[1].y, codes[2].y, codes[3].y);
  const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < kRun; ++i) put(i, words[i]);
}

struct Sink {
  View wide;
  View rows;
  View columns;
  ScaleSlot* slot = nullptr;  // null if there is neither an FP8 form nor an amax to find
  bool e5m2 = false;
  bool record_amax = false;

  Sink() = default;
  explicit Sink(const CastOut& out)
      : wide(out.wide),
        rows(out.rows),
        columns(out.columns),
        slot(out.slot.as<ScaleSlot>()),
        e5m2(out.fp8_dtype() == DType::e5m2),
        record_amax(out.slot && out.record_amax) {}
};

// One thread's share of writing to a Sink.
template <typename Access>
class SinkWriter {
 public:
  __device__ explicit SinkWriter(const Sink& sink) : sink_(sink), scale_(sink.slot ? sink.slot->scale : 1) {}

  // Writes the wide and the row form of a run, and returns its FP8 codes.
  __device__ uint2 write(int64_t row, int col, Values& v) {
    if (sink_.wide) Access::store(sink_.wide, row, col, v);
    if (!sink_.slot) return {};
    const uint2 codes =
        sink_.e5m2 ? quantize_run<true>(v, scale_, amax_) : quantize_run<false>(v, scale_, amax_);
    if (sink_.rows) *reinterpret_cast<uint2*>(sink_.rows.template at<uint8_t>(row, col)) = codes;
    return codes;
  }

  // The same, for a sink that is known to have an E5M2 form by rows, and no wide one.
  __device__ uint2 write_e5m2(int64_t row, int col, Values& v) {
    const uint2 codes = quantize_run<true>(v, scale_, amax_);
    *reinterpret_cast<uint2*>(sink_.rows.template at<uint8_t>(row, col)) = codes;
    return codes;
  }

  // Called by whole warps.
  __device__ void finish() const {
    if (sink_.record_amax) raise_amax(&sink_.slot->amax, amax_);
  }

 private:
  const Sink& sink_;
  float scale_;
  float amax_ = 0;
};

}  // namespace quaver::cuda
