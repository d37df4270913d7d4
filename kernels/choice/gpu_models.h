#pragma once

#include <span>
#include <string>
#include <string_view>

#include "kernels/choice/card.h"

namespace quaver {

// A product, for planning without it and for judging speed on it.
struct GpuModel {
  std::string_view key;    // for `plan --gpu`; empty for a variant that only has other peaks
  std::string_view words;  // a part of the name that the driver gives it
  std::string_view title;
  Card card;
  int multiprocessors = 0;
  int64_t mebibytes = 0;
  // The maker's figures: dense products with FP32 sums, and the memory's speed.
  double bf16_tflops = 0;
  double fp8_tflops = 0;
  double gigabytes_per_s = 0;

  int64_t bytes() const { return mebibytes << 20; }
  double peak_flops(bool fp8) const { return 1e12 * (fp8 ? fp8_tflops : bf16_tflops); }
};

std::span<const GpuModel> gpu_models();
// "h100, h200, ..."
std::string gpu_keys();
// Throws InputError, which names `source`, if there is none.
const GpuModel& gpu_by_key(std::string_view key, std::string_view source);
// By the driver's name for a GPU. Null if it is not listed.
const GpuModel* gpu_by_name(std::string_view name);

// The card that QUAVER_AS_GPU names, or null. A GPU or the CPU then keeps to that card's rules, for tests.
const GpuModel* imitated_gpu();

}  // namespace quaver
