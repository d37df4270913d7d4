#pragma once

#include "core/portable.h"

// The choices that both a config and an op can name.
namespace quaver {

enum class NormKind : uint8_t { none, layer, rms };
enum class Activation : uint8_t { gelu_tanh, gelu_erf, relu, silu };
enum class AmaxRule : uint8_t { most_recent, max, min };
enum class ScaleRule : uint8_t { exact, pow2 };
enum class Decay : uint8_t { cosine, linear, constant, wsd };

// The steps up to `last_step` take a smaller batch than the run's, and `rate_factor` of their rate.
struct RampStage {
  int64_t last_step = 0;
  int64_t samples = 0;
  double rate_factor = 1;
};
constexpr int kMostRampStages = 4;

// A linear warm-up to `lr`, then a decay that reaches `min_lr` at the last step.
struct Schedule {
  Decay decay = Decay::cosine;
  double lr = 6e-4;
  double min_lr = 6e-5;
  int64_t warmup = 100;
  int64_t steps = 1000;
  int64_t decay_steps = 0;               // wsd: the final steps, over which the rate falls linearly
  RampStage ramp[kMostRampStages] = {};  // in order; one that is not used ends at step 0
};

}  // namespace quaver
