#pragma once

#include <cstdint>

namespace quaver::cuda {

// One warp's sums [16, 8] += a [16, 16] b [16, 8] in BF16, all in registers: four of sums and of a.
__device__ inline void multiply_in_warp(float* sums, const uint32_t* a, uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace quaver::cuda
