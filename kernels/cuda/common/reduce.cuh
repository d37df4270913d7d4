#pragma once

#include "kernels/cuda/common/access.cuh"
#include "kernels/math/scaling.h"

// Reductions. Every sum is taken in a fixed order, so it repeats bit for bit.
namespace quaver::cuda {

// Over aligned groups of kLanes lanes; each gets the result.
template <int kLanes = kWarp, typename T>
__device__ T warp_sum(T value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

// Joins each of a lane's values over the lanes a multiple of kLanes away, and shares the results out: group g
// of kLanes lanes gets the g-th share, at the front of `values`. Each shuffle so serves two values.
template <int kLanes, typename T, int kCount, typename Join>
__device__ void scatter(T (&values)[kCount], Join join) {
  static_assert(kCount % (kWarp / kLanes) == 0);
#pragma unroll
  for (int distance = kWarp / 2; distance >= kLanes; distance /= 2) {
    const int half = kCount * distance / kWarp;
    const bool upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      if (i >= half) continue;
      const T low = values[i];
      const T high = values[half + i];
      values[i] = join(upper ? high : low, __shfl_xor_sync(kWholeWarp, upper ? low : high, distance));
    }
  }
}

template <int kLanes, int kCount>
__device__ void scatter_sums(float (&values)[kCount]) {
  scatter<kLanes>(values, [](float a, float b) { return a + b; });
}

// Unlike fmaxf, it keeps a NaN.
__device__ inline float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Thread 0 gets the result. The block's size is a multiple of the warp's.
__device__ inline double block_sum(double value) {
  __shared__ double warps[kWarp];
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_sum(threadIdx.x < blockDim.x / kWarp ? warps[threadIdx.x] : 0.0);
}

// Called by whole warps. Most find the record high enough already, and so skip the atomic.
__device__ inline void raise_amax(float* record, float amax) {
  const uint32_t bits = __reduce_max_sync(kWholeWarp, amax_bits(amax));
  auto* target = reinterpret_cast<uint32_t*>(record);
  if (threadIdx.x % kWarp == 0 && bits > __ldcg(target)) atomicMax(target, bits);
}

// Up to three totals [1, cols], each with `count` rows of partial sums, one after the other in `partials`.
struct PartialSums {
  const float* partials = nullptr;
  int count = 0;
  int cols = 0;
  float* totals[3] = {};  // added to; a null one is skipped
};
void add_partial_sums(const Launch& launch, const PartialSums& sums);

}  // namespace quaver::cuda
