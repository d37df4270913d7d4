#pragma once

#include <array>

#include "kernels/kinds.h"

namespace quaver {

enum class Scaling : uint8_t { delayed, current, blockwise };
// hybrid is E4M3 for inputs and weights, and E5M2 for output gradients.
enum class Fp8Format : uint8_t { hybrid, e4m3 };

// The three GEMMs of a linear layer, as indices into a PerGemm.
enum GemmRole : uint8_t { kFprop, kDgrad, kWgrad };
using PerGemm = std::array<bool, 3>;

// How linear layers use FP8: the `fp8` section of a config.
struct Recipe {
  bool enabled = true;
  Scaling scaling = Scaling::delayed;
  Fp8Format format = Fp8Format::hybrid;
  int margin = 0;
  int interval = 1;
  int amax_history_len = 1024;
  AmaxRule amax_rule = AmaxRule::max;
  ScaleRule scale_rule = ScaleRule::exact;
  bool reduce_amax = true;
  bool calibrate = true;
  int calibrate_steps = 0;                    // the first updates, until which delayed scaling measures
  PerGemm keep_wide = {false, false, false};  // override_linear_precision
  PerGemm fast_accumulation = {true, true, false};
  int64_t first_wide_layers = 0;  // layers at the start of each stack that stay out of FP8
  int64_t last_wide_layers = 0;
  int64_t stored_transposes = 0;  // layers at the end of each stack that keep both FP8 forms even at O3
  bool head = true;               // whether the output head runs in FP8
};

}  // namespace quaver
