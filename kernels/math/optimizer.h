#pragma once

#include <cmath>

#include "core/dtype.h"
#include "core/random.h"
#include "kernels/kinds.h"
#include "kernels/math/scaled.h"

// The arithmetic of an optimizer step.
namespace quaver {

QUAVER_SHARED double rate_at_full_batch(const Schedule& schedule, int64_t step) {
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

// The rate of `step`, counted from 1.
QUAVER_SHARED double learning_rate(const Schedule& schedule, int64_t step) {
  for (const RampStage& stage : schedule.ramp) {
    if (step <= stage.last_step) return stage.rate_factor * rate_at_full_batch(schedule, step);
  }
  return rate_at_full_batch(schedule, step);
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
  float rate = 1;  // as a multiple of the schedule's
};

QUAVER_SHARED void adam_update(const AdamRules& rules, const StepState& state, float grad, float& weight,
                               float& m, float& v) {
  grad *= state.grad_multiplier;
  m = rules.beta1 * m + (1 - rules.beta1) * grad;
  v = rules.beta2 * v + (1 - rules.beta2) * grad * grad;
  const float direction = m * state.first_correction / (std::sqrt(v * state.second_correction) + rules.eps);
  weight -= state.lr * rules.rate * (direction + rules.weight_decay * weight);
}

// The largest payload of a second moment, which leaves FP16 room to round up.
constexpr float kLargestSecondMoment = 32768;

// What one update multiplies the stored gradient and moments by, and then the new moments.
struct UpdateFactors {
  float grad = 1;
  float first_decode = 1;
  float second_decode = 1;
  float first_encode = 1;
  float second_encode = 1;
};

// The metas of one parameter's gradient and moments. A moment is a running mean, so the same mean of the
// gradient's amax bounds it, and serves as its amax. That gives the new scales before the update, which then
// takes a single pass between `begin` and `end`.
struct UpdateMetas {
  MetaPointers grad, first, second;

  QUAVER_SHARED bool scaled() const { return grad.scale_inv != nullptr || first.scale != nullptr; }

  QUAVER_SHARED void begin(const AdamRules& rules, const StepState& state) const {
    if (first.scale == nullptr || state.skipped != 0) return;
    const auto scale = [](float bound, float largest) {
      return usable_amax(bound) ? power_of_two_scale(bound, largest) : 1.0F;
    };
    const float amax = *grad.amax * state.grad_multiplier;
    *first.amax = rules.beta1 * *first.amax + (1 - rules.beta1) * amax;
    *second.amax = rules.beta2 * *second.amax + (1 - rules.beta2) * amax * amax;
    *first.scale = scale(*first.amax, fp8_max(DType::e4m3));
    *second.scale = scale(*second.amax, kLargestSecondMoment);
  }

  QUAVER_SHARED UpdateFactors factors() const {
    return {or_one(grad.scale_inv), or_one(first.scale_inv), or_one(second.scale_inv), or_one(first.scale),
            or_one(second.scale)};
  }

  QUAVER_SHARED void end(const StepState& state) const {
    if (grad.amax != nullptr) *grad.amax = 0;
    if (first.scale == nullptr || state.skipped != 0) return;
    *first.scale_inv = 1 / *first.scale;
    *second.scale_inv = 1 / *second.scale;
  }
};

// Rounds to a value of `dtype`, up with a chance in proportion to the remainder, so that changes smaller
// than the last place still count on average. `noise` is 16 random bits.
QUAVER_SHARED float round_stochastically(float value, DType dtype, uint32_t noise) {
  if (dtype == DType::f32) return value;
  const uint32_t mantissa = dtype == DType::e4m3 ? 3 : dtype == DType::bf16 ? 7 : 10;
  // Below this exponent, biased as in FP32, the last place stays the same.
  const uint32_t least = dtype == DType::e4m3 ? 127 - 6 : dtype == DType::bf16 ? 8 : 127 - 14;
  const uint32_t exponent = bits_of(value) >> 23 & 0xFF;
  const uint32_t last_place = (exponent > least ? exponent : least) - mantissa;
  const float places = value * float_from_bits((254 - last_place) << 23);
  const float below = std::floor(places);
  return (below + (static_cast<float>(noise) * 0x1p-16F < places - below ? 1.0F : 0.0F)) *
         float_from_bits(last_place << 23);
}

// The types in which a parameter's state is stored.
struct StoredTypes {
  DType weight, first_moment, second_moment;
};

// adam_update on stored values. The weight moves by the moments as computed, before they are rounded.
QUAVER_SHARED void narrow_adam_update(const AdamRules& rules, const StepState& state,
                                      const UpdateFactors& scales, StoredTypes types, uint32_t noise,
                                      float grad, float& weight, float& m, float& v) {
  m *= scales.first_decode;
  v *= scales.second_decode;
  adam_update(rules, state, grad * scales.grad, weight, m, v);
  // Each rounding has other bits of the noise in front.
  weight = round_stochastically(weight, types.weight, noise);
  m = round_stochastically(m * scales.first_encode, types.first_moment, (noise << 5 | noise >> 11) & 0xFFFF);
  v = round_stochastically(v * scales.second_encode, types.second_moment,
                           (noise << 10 | noise >> 6) & 0xFFFF);
}

// The noise for columns [8 * run, 8 * run + 8) of a row.
QUAVER_SHARED RandomBits rounding_noise(uint64_t key, int32_t step, int64_t row, int64_t run) {
  return philox(key, static_cast<uint32_t>(run), static_cast<uint32_t>(row), static_cast<uint32_t>(step), 0);
}

}  // namespace quaver
