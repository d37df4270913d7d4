#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <initializer_list>

#include "kernels/cuda/runtime.h"
#include "kernels/math/dropout.h"

// How kernels read and write wide tensors: a thread takes a run of 8 consecutive columns at a time.
// Loading and unpacking are separate, so that several loads can be in flight before the first is used.
namespace quaver::cuda {

constexpr int kRun = 8;
constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;
static_assert(kRun == DropoutMask::kRun);

using Values = float[kRun];

struct View {
  std::byte* data = nullptr;
  int64_t stride = 0;
  int cols = 0;
  DType dtype = DType::f32;
  bool packed = false;  // every run is whole, and aligned to 16 bytes

  View() = default;
  View(const Tensor& tensor)
      : data(tensor.data),
        stride(tensor.stride),
        cols(static_cast<int>(tensor.cols)),
        dtype(tensor.dtype),
        packed(reinterpret_cast<uintptr_t>(data) % 16 == 0 && cols % kRun == 0 &&
               (stride % kRun == 0 || tensor.rows == 1)) {}

  __host__ __device__ explicit operator bool() const { return data != nullptr; }

  template <typename T>
  __device__ T* at(int64_t row, int col) const {
    return reinterpret_cast<T*>(data) + row * stride + col;
  }

  __device__ float get(int64_t row, int col) const {
    if (dtype == DType::f32) return *at<float>(row, col);
    return dtype == DType::bf16 ? __bfloat162float(*at<__nv_bfloat16>(row, col))
                                : __half2float(*at<__half>(row, col));
  }

  __device__ void set(int64_t row, int col, float value) const {
    if (dtype == DType::f32) {
      *at<float>(row, col) = value;
    } else if (dtype == DType::bf16) {
      *at<__nv_bfloat16>(row, col) = __float2bfloat16(value);
    } else {
      *at<__half>(row, col) = __float2half(value);
    }
  }
};

// Two 16-bit values in a word.
template <DType kType>
struct Pair {
  __device__ static float2 unpack(uint32_t word) {
    if constexpr (kType == DType::bf16)
      return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
    return __half22float2(reinterpret_cast<const __half2&>(word));
  }

  __device__ static uint32_t pack(float low, float high) {
    uint32_t word;
    if constexpr (kType == DType::bf16) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    }
    return word;
  }
};

// When the same memory is next read. What is read late, or never, leaves the L2 cache first.
enum class Reuse : uint8_t { soon, late };

// Packed views of one 16-bit type: a run is one 16-byte access.
template <DType kType>
struct Packed {
  using Raw = uint4;
  // Approximate functions are good to 11 bits, which is all that these types hold.
  static constexpr bool kApproximate = true;

  template <Reuse kReuse = Reuse::soon>
  __device__ static Raw load(const View& view, int64_t row, int col) {
    const auto* source = reinterpret_cast<const uint4*>(view.at<uint16_t>(row, col));
    return kReuse == Reuse::late ? __ldcs(source) : *source;
  }

  __device__ static void unpack(const Raw& raw, Values& values) {
    const uint32_t words[] = {raw.x, raw.y, raw.z, raw.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair = Pair<kType>::unpack(words[i]);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  }

  // Two values as they would be stored.
  __device__ static void round(float low, float high, float* rounded) {
    const float2 pair = Pair<kType>::unpack(Pair<kType>::pack(low, high));
    rounded[0] = pair.x;
    rounded[1] = pair.y;
  }

  __device__ static Raw pack(const Values& values) {
    return {Pair<kType>::pack(values[0], values[1]), Pair<kType>::pack(values[2], values[3]),
            Pair<kType>::pack(values[4], values[5]), Pair<kType>::pack(values[6], values[7])};
  }

  // Leaves `values` as they were stored.
  template <Reuse kReuse = Reuse::soon>
  __device__ static void store(const View& view, int64_t row, int col, Values& values) {
    const Raw raw = pack(values);
    auto* target = reinterpret_cast<uint4*>(view.at<uint16_t>(row, col));
    if constexpr (kReuse == Reuse::late) {
      __stcs(target, raw);
    } else {
      *target = raw;
    }
    unpack(raw, values);
  }
};

// Packed FP32 views: a run is two 16-byte accesses.
struct Floats {
  struct Raw {
    Values values;
  };

  __device__ static Raw load(const View& view, int64_t row, int col) {
    const auto* source = reinterpret_cast<const float4*>(view.at<float>(row, col));
    const float4 a = source[0];
    const float4 b = source[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }

  __device__ static void store(const View& view, int64_t row, int col, const Values& v) {
    auto* target = reinterpret_cast<float4*>(view.at<float>(row, col));
    target[0] = {v[0], v[1], v[2], v[3]};
    target[1] = {v[4], v[5], v[6], v[7]};
  }
};

// Any wide view. Columns past its last read as zero, and are not written.
struct Loose {
  using Raw = Floats::Raw;
  static constexpr bool kApproximate = false;

  template <Reuse = Reuse::soon>
  __device__ static Raw load(const View& view, int64_t row, int col) {
    return view.packed && view.dtype == DType::f32 ? Floats::load(view, row, col)
                                                   : load_slowly(view, row, col);
  }

  __device__ static void unpack(const Raw& raw, Values& values) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) values[i] = raw.values[i];
  }

  // It does not round.
  __device__ static Raw pack(const Values& v) { return {{v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]}}; }

  template <Reuse = Reuse::soon>
  __device__ static void store(const View& view, int64_t row, int col, Values& v) {
    if (view.packed && view.dtype == DType::f32) return Floats::store(view, row, col, v);
    unpack(store_slowly(view, row, col, pack(v)), v);
  }

 private:
  // Out of line, since unrolled copies of these would dwarf the kernels.
  __device__ __noinline__ static Raw load_slowly(View view, int64_t row, int col) {
    Raw raw;
    if (view.packed && view.dtype == DType::bf16) {
      Packed<DType::bf16>::unpack(Packed<DType::bf16>::load(view, row, col), raw.values);
      return raw;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) raw.values[i] = col + i < view.cols ? view.get(row, col + i) : 0;
    return raw;
  }

  __device__ __noinline__ static Raw store_slowly(View view, int64_t row, int col, Raw raw) {
    if (view.packed && view.dtype == DType::bf16) {
      Packed<DType::bf16>::store(view, row, col, raw.values);
      return raw;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (col + i >= view.cols) continue;
      view.set(row, col + i, raw.values[i]);
      raw.values[i] = view.get(row, col + i);
    }
    return raw;
  }
};

// A run of an optional vector [1, D].
template <typename Access>
__device__ void load_vector(const View& view, int col, Values& values, float absent = 0) {
  if (view) return Access::unpack(Access::load(view, 0, col), values);
#pragma unroll
  for (float& value : values) value = absent;
}

__device__ inline void apply_dropout(const DropoutMask& mask, int64_t row, int col, Values& values) {
  if (mask.batch == nullptr) return;
  Values factors;
  mask.factors(row, col, factors);
#pragma unroll
  for (int i = 0; i < kRun; ++i) values[i] *= factors[i];
}

// Calls `body` with the fastest access that suits all the views that are present. The first is.
template <typename Body>
void with_access(std::initializer_list<View> views, Body body) {
  const DType dtype = views.begin()->dtype;
  bool packed = true;
  for (const View& view : views) packed = packed && (!view || (view.packed && view.dtype == dtype));
  if (packed && dtype == DType::bf16) return body(Packed<DType::bf16>{});
  if (packed && dtype == DType::f16) return body(Packed<DType::f16>{});
  body(Loose{});
}

inline unsigned blocks_for(int64_t items, int64_t per_block) {
  return static_cast<unsigned>(ceil_div(items, per_block));
}

__device__ inline int64_t global_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// A kernel between two GEMMs takes its rows from the last to the first. It so starts on what the one before
// left in the L2 cache, and ends on what the next reads first.
__device__ inline int block_from_last() { return static_cast<int>(gridDim.x - 1 - blockIdx.x); }

}  // namespace quaver::cuda
