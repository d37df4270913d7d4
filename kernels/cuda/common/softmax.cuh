#pragma once

#include <cfloat>

#include "kernels/cuda/common/reduce.cuh"

namespace quaver::cuda {

constexpr float kLog2E = 1.44269504F;

// One instruction, good to 22 bits. A result below the normal range is 0.
__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The denominator of a softmax, as sum * e^largest, which partial results can be merged into.
struct SoftmaxSum {
  float largest = -FLT_MAX;
  float sum = 0;

  __device__ void merge(const SoftmaxSum& other) {
    const float top = fmaxf(largest, other.largest);
    sum = sum * power_of_two((largest - top) * kLog2E) +
          other.sum * power_of_two((other.largest - top) * kLog2E);
    largest = top;
  }

  // Over aligned groups of kLanes lanes.
  template <int kLanes = kWarp>
  __device__ void merge_lanes() {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      merge({__shfl_xor_sync(kWholeWarp, largest, distance), __shfl_xor_sync(kWholeWarp, sum, distance)});
    }
  }

  __device__ float logarithm() const { return largest + logf(sum); }
};

}  // namespace quaver::cuda
