#pragma once

#include <cmath>

#include "core/dtype.h"
#include "core/random.h"
#include "kernels/kinds.h"
#include "kernels/math/state.h"

// The arithmetic of an optimizer step.
namespace quaver {

// The rate of `step`, counted from 1.
QUAVER_SHARED double learning_rate(const Schedule& schedule, int64_t step) {
  if (step <= schedule.warmup)
    return schedule.lr * static_cast<double>(step) / static_cast<double>(schedule.warmup);
  int64_t start = schedule.warmup;
  if (schedule.decay == Decay::wsd && schedule.steps - schedule.decay_steps > start) {
    start = schedule.steps - schedule.decay_steps;
  }
  if (schedule.decay == Decay::constant || step <= start) return schedule.lr;
  if (step >= schedule.steps) return schedule.min_lr;
  const double done = static_cast<double>(step - start) / static_cast<double>(schedule.steps - start);
  const double left =
      schedule.decay == Decay::cosine ? (1 + std::cos(3.141592653589793 * done)) / 2 : 1 - done;
  return schedule.min_lr + (schedule.lr - schedule.min_lr) * left;
}

struct StepRules {
  Schedule schedule;
  double beta1 = 0.9;
  double beta2 = 0.95;
  float clip = 0;          // 0 is off
  float spike_factor = 0;  // 0 is off
  bool dynamic_loss_scale = false;
};

// Halves the loss scale on an overflow, and doubles it after a long run without one.
QUAVER_SHARED void adjust_loss_scale(StepState& state, bool finite) {
  constexpr int32_t kStepsBeforeGrowth = 1000;
  constexpr float kLargest = 0x1p24F;
  if (finite && ++state.steps_at_loss_scale < kStepsBeforeGrowth) return;
  state.steps_at_loss_scale = 0;
  if (finite && state.loss_scale < kLargest) state.loss_scale *= 2;
  if (!finite && state.loss_scale > 1) state.loss_scale /= 2;
}

// Whether a finite step stands far above the running means, which it then joins. A spike joins at the
// limit, so that one outlier moves the means little and a lasting change is accepted in a few steps.
QUAVER_SHARED bool observe_spike(StepState& state, float factor) {
  constexpr int32_t kSettlingSteps = 10;
  const bool judged = factor > 0 && state.updates >= kSettlingSteps;
  const float loss = judged ? std::fmin(state.loss, factor * state.usual_loss) : state.loss;
  const float norm = judged ? std::fmin(state.grad_norm, factor * state.usual_grad_norm) : state.grad_norm;
  const float share = state.updates == 0 ? 1.0F : 0.1F;
  state.usual_loss += share * (loss - state.usual_loss);
  state.usual_grad_norm += share * (norm - state.usual_grad_norm);
  return loss < state.loss || norm < state.grad_norm;
}

// Turns a step's sums into its results, and clears them.
QUAVER_SHARED void finish_step(StepState& state, const StepRules& rules, float target_weight,
                               bool amaxes_finite) {
  state.step += 1;
  state.loss = static_cast<float>(state.loss_sum * target_weight);
  state.grad_norm = static_cast<float>(std::sqrt(state.grad_squares) / state.loss_scale);
  state.loss_sum = state.grad_squares = 0;
  state.lr = static_cast<float>(learning_rate(rules.schedule, state.step));
  const bool clipped = rules.clip > 0 && state.grad_norm > rules.clip;
  state.grad_multiplier = (clipped ? rules.clip / state.grad_norm : 1.0F) / state.loss_scale;

  const bool finite = amaxes_finite && is_finite(state.loss) && is_finite(state.grad_norm);
  if (rules.dynamic_loss_scale) adjust_loss_scale(state, finite);
  state.skipped = !finite || observe_spike(state, rules.spike_factor) ? 1 : 0;
  state.skipped_in_a_row = state.skipped != 0 ? state.skipped_in_a_row + 1 : 0;
  if (state.skipped != 0) return;
  state.updates += 1;
  state.first_correction = static_cast<float>(1 / (1 - std::pow(rules.beta1, state.updates)));
  state.second_correction = static_cast<float>(1 / (1 - std::pow(rules.beta2, state.updates)));
}

struct AdamRules {
  float beta1 = 0.9F;
  float beta2 = 0.95F;
  float eps = 1e-8F;
  float weight_decay = 0;
};

QUAVER_SHARED void adam_update(const AdamRules& rules, const StepState& state, float grad, float& weight,
                               float& m, float& v) {
  grad *= state.grad_multiplier;
  m = rules.beta1 * m + (1 - rules.beta1) * grad;
  v = rules.beta2 * v + (1 - rules.beta2) * grad * grad;
  const float direction = m * state.first_correction / (std::sqrt(v * state.second_correction) + rules.eps);
  weight -= state.lr * (direction + rules.weight_decay * weight);
}

// Rounds to a 16-bit type's precision, up with a chance in proportion to the remainder, so that updates
// smaller than the last place still count on average. `noise` is 16 random bits.
QUAVER_SHARED float round_stochastically(float value, DType dtype, uint32_t noise) {
  const uint32_t dropped = dtype == DType::bf16 ? 0xFFFF : 0x1FFF;
  return float_from_bits((bits_of(value) + (noise & dropped)) & ~dropped);
}

// The noise for columns [8 * run, 8 * run + 8) of a row.
QUAVER_SHARED RandomBits rounding_noise(uint64_t key, int32_t step, int64_t row, int64_t run) {
  return philox(key, static_cast<uint32_t>(run), static_cast<uint32_t>(row), static_cast<uint32_t>(step), 0);
}

}  // namespace quaver
