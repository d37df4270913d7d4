#include "engine/config/schedule.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quaver {

void set_steps(Config& config, int64_t steps) {
  const auto steps_in = [steps](double share) { return std::llround(share * static_cast<double>(steps)); };
  OptimizerConfig& optimizer = config.optimizer;
  Schedule& schedule = optimizer.schedule;
  config.train.steps = schedule.steps = steps;
  if (optimizer.warmup_share > 0) schedule.warmup = steps_in(optimizer.warmup_share);
  if (optimizer.decay_share > 0) schedule.decay_steps = steps_in(optimizer.decay_share);
  if (optimizer.average_share > 0)
    optimizer.average_steps = std::max<int64_t>(steps_in(optimizer.average_share), 1);
  RampStage* stage = schedule.ramp;
  for (const auto& [share, samples] : config.train.batch_ramp) {
    *stage++ = {steps_in(share), samples,
                std::sqrt(static_cast<double>(samples) / static_cast<double>(config.train.batch))};
  }
}

int64_t samples_between(const Config& config, int64_t first, int64_t last) {
  int64_t samples = 0;
  for (const RampStage& stage : config.optimizer.schedule.ramp) {
    const int64_t steps = std::max<int64_t>(std::min(stage.last_step, last) - first, 0);
    samples += steps * stage.samples;
    first += steps;
  }
  return samples + std::max<int64_t>(last - first, 0) * config.train.batch;
}

int64_t batch_divisor(const TrainConfig& train) {
  int64_t divisor = train.batch;
  for (const auto& [share, samples] : train.batch_ramp) divisor = std::gcd(divisor, samples);
  return divisor;
}

}  // namespace quaver
