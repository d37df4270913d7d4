#pragma once

#include "core/portable.h"

// The choices that both a config and an op can name.
namespace quaver {

enum class NormKind : uint8_t { none, layer, rms };
enum class Activation : uint8_t { gelu_tanh, gelu_erf, relu, silu };
enum class AmaxRule : uint8_t { most_recent, max, min };
enum class ScaleRule : uint8_t { exact, pow2 };
enum class Decay : uint8_t { cosine, linear, constant, wsd };

// A linear warm-up to `lr`, then a decay that reaches `min_lr` at the last step.
struct Schedule {
  Decay decay = Decay::cosine;
  double lr = 6e-4;
  double min_lr = 6e-5;
  int64_t warmup = 100;
  int64_t steps = 1000;
  int64_t decay_steps = 0;  // wsd: the final steps, over which the rate falls linearly
};

}  // namespace quaver
