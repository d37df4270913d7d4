#include "engine/training/evaluation.h"

#include <algorithm>

#include "core/log.h"

namespace quaver {

ValidationLoss evaluate(Learner& learner, const Dataset& data, int64_t most_samples) {
  const int64_t samples = std::min(data.validation_samples(), most_samples > 0 ? most_samples : INT64_MAX);
  const int64_t per_sample = data.layout().targets_per_sample();
  double loss_sum = 0;
  int64_t tokens = 0;
  for (int64_t first = 0; first < samples; first += learner.micro_batch()) {
    Batch batch = data.validation(first, learner.micro_batch());
    const int64_t wanted = std::min(batch.samples, samples - first);
    std::fill(batch.targets.begin() + wanted * per_sample, batch.targets.end(), kNoTarget);
    loss_sum += learner.summed_loss(batch);
    tokens += count_targets(batch);
    log::progress(fmt::format("evaluating: {} of {} samples", first + wanted, samples));
  }
  return {loss_sum / static_cast<double>(tokens), tokens};
}

}  // namespace quaver
