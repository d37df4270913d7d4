#include "layers/models/positions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace quaver {
namespace {

// The share of a pair's frequency that YaRN leaves unstretched.
double kept_by_yarn(const RopeSpec& rope, double width, int64_t pair) {
  const auto pair_with = [&](double turns) {
    return width * std::log(static_cast<double>(rope.original_positions) / (2 * std::numbers::pi * turns)) /
           (2 * std::log(rope.theta));
  };
  const double low = std::max(std::floor(pair_with(rope.beta_fast)), 0.0);
  const double high = std::min(std::ceil(pair_with(rope.beta_slow)), width - 1);
  return 1 - std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

// Radians a position, for the i-th pair of a head in a text of `length` tokens.
double frequency(const ModelSpec& model, const RopeSpec& rope, int64_t length, int64_t pair) {
  using enum RopeScaling;
  const auto width = static_cast<double>(model.rotary_width());
  double theta = rope.theta;
  if (rope.scaling == dynamic && length > model.max_positions) {
    const double stretch =
        rope.factor * static_cast<double>(length) / static_cast<double>(model.max_positions);
    theta *= std::pow(stretch - rope.factor + 1, width / (width - 2));
  }
  const double plain = std::pow(theta, -2 * static_cast<double>(pair) / width);
  if (rope.scaling == none || rope.scaling == dynamic) return plain;
  if (rope.scaling == linear) return plain / rope.factor;
  if (rope.scaling == longrope)
    return plain / (length > rope.original_positions ? rope.long_factors : rope.short_factors).at(pair);
  const double turns = static_cast<double>(rope.original_positions) * plain / (2 * std::numbers::pi);
  const double kept =
      rope.scaling == yarn
          ? kept_by_yarn(rope, width, pair)
          : std::clamp((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0.0,
                       1.0);
  return plain * (kept + (1 - kept) / rope.factor);
}

double amplitude(const RopeSpec& rope) {
  if (rope.attention_factor > 0) return rope.attention_factor;
  if (rope.scaling == RopeScaling::yarn) return 1 + 0.1 * std::log(rope.factor);
  if (rope.scaling != RopeScaling::longrope) return 1;
  return std::sqrt(1 + std::log(rope.factor) / std::log(static_cast<double>(rope.original_positions)));
}

}  // namespace

std::vector<float> rotary_angles(const ModelSpec& model, const RopeSpec& rope, int64_t sequence) {
  const int64_t width = model.layer.head_dim;
  const int64_t longest =
      model.tuning == Tuning::preference ? sequence / 2 : sequence;  // a sample has two texts
  std::vector<float> table(sequence * width);
  for (int64_t pair = 0; pair < width / 2; ++pair) {
    const bool turns = pair < model.rotary_width() / 2;
    const double step = turns ? frequency(model, rope, longest, pair) : 0;
    const double radius = turns ? amplitude(rope) : 1;
    for (int64_t position = 0; position < sequence; ++position) {
      const double angle = step * static_cast<double>(position);
      table[position * width + pair] = static_cast<float>(radius * std::cos(angle));
      table[position * width + width / 2 + pair] = static_cast<float>(radius * std::sin(angle));
    }
  }
  return table;
}

int32_t relative_bucket(int64_t distance, bool bidirectional, int64_t buckets, int64_t max_distance) {
  const int64_t count = bidirectional ? buckets / 2 : buckets;
  const int64_t offset = bidirectional && distance > 0 ? count : 0;
  const int64_t reach = bidirectional ? std::abs(distance) : std::max<int64_t>(-distance, 0);
  const int64_t exact = count / 2;
  if (reach < exact) return static_cast<int32_t>(offset + reach);
  // FP32 as in the pretrained models, whose borders between buckets depend on this rounding.
  const float share =
      std::log(static_cast<float>(reach) / static_cast<float>(exact)) /
      static_cast<float>(std::log(static_cast<double>(max_distance) / static_cast<double>(exact)));
  const auto far = static_cast<int64_t>(share * static_cast<float>(count - exact));
  return static_cast<int32_t>(offset + std::min(count - 1, exact + far));
}

}  // namespace quaver
