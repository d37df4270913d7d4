#include "engine/training/evaluation.h"

#include <algorithm>

#include "core/log.h"
#include "engine/training/scores.h"

namespace quaver {

std::string ValidationLoss::describe_scores() const {
  return (accuracy ? fmt::format("  accuracy {:.4f}", *accuracy) : "") +
         (f1 ? fmt::format("  f1 {:.4f}", *f1) : "");
}

ValidationLoss evaluate(Learner& learner, const Dataset& data, int64_t most_samples,
                        const std::function<void()>& before_pass) {
  const int64_t samples = std::min(data.validation_samples(), most_samples > 0 ? most_samples : INT64_MAX);
  const int64_t per_sample = data.layout().targets_per_sample();
  double loss_sum = 0;
  int64_t tokens = 0;
  const World& world = learner.mesh().data;
  // Short samples fill flat passes only if there are many at hand.
  constexpr int64_t kFlatMicroBatches = 16;
  const int64_t turn =
      learner.feeder().is_flat(Phase::evaluate)
          ? std::min(kFlatMicroBatches * learner.micro_batch(), ceil_div(samples, world.size()))
          : learner.micro_batch();
  std::optional<Scorer> scorer;
  if (learner.model().spec().tuning != Tuning::none) scorer.emplace(learner.model().spec());
  // A rank that has run out of samples still takes its pass, since the others may need its weights.
  for (int64_t round = 0; round < samples; round += world.size() * turn) {
    if (before_pass) before_pass();
    const int64_t first = std::min(round + world.rank() * turn, samples);
    Batch batch = data.validation(first, turn);
    const int64_t wanted = std::min(batch.samples, samples - first);
    std::fill(batch.targets.begin() + wanted * per_sample, batch.targets.end(), kNoTarget);
    if (scorer) {
      scorer->add(batch, learner.target_logits(batch));
    } else {
      loss_sum += learner.summed_loss(batch);
      tokens += count_targets(batch);
    }
    log::progress(fmt::format("evaluating: {} of {} samples", first + wanted, samples));
  }
  if (scorer) {
    const Scores scores = scorer->finish(world);
    return {scores.loss_sum / static_cast<double>(scores.targets), scores.targets, scores.accuracy,
            scores.f1};
  }
  loss_sum = world.sum(loss_sum, "the validation loss");
  tokens = world.sum(tokens, "the validation loss");
  return {loss_sum / static_cast<double>(tokens), tokens};
}

}  // namespace quaver
