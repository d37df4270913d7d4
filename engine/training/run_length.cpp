#include "engine/training/run_length.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/schedule.h"

namespace quaver {
namespace {

constexpr int64_t kMostSteps = INT32_MAX;  // the device counts them in 32 bits

// The tokens of the samples from `first` on.
class TokenTally {
 public:
  // It counts until it has `enough` tokens, or has seen a few million places.
  TokenTally(const Dataset& data, int64_t first, int64_t enough) {
    constexpr int64_t kMostPlaces = 1 << 23;
    constexpr int64_t kLeastSamples = 256;
    const int64_t places = data.layout().sequence + data.layout().target_sequence;
    const int64_t most = std::max(kMostPlaces / places, kLeastSamples);
    for (int64_t count = 0; count < most && sums_.back() < enough; ++count)
      sums_.push_back(sums_.back() + data.training(first + count, 1).unpadded_tokens());
  }

  long double in_first(int64_t samples) const {
    const int64_t counted = std::ssize(sums_) - 1;
    if (samples <= counted) return sums_[samples];
    return static_cast<long double>(sums_.back()) / std::max<int64_t>(counted, 1) * samples;
  }

 private:
  std::vector<int64_t> sums_ = {0};
};

}  // namespace

void settle_steps(Config& config, const Dataset& data, const RunPoint& start) {
  const TrainConfig& train = config.train;
  if (!train.epochs && !train.tokens) return;
  if (data.samples_per_epoch() == 0) throw InputError("data.train is empty: there is nothing to train on");
  const TokenTally tally(data, start.samples, train.tokens.value_or(0) - start.tokens);
  const auto reaches_the_end = [&](int64_t steps) {
    set_steps(config, steps);
    const int64_t samples = samples_between(config, start.step, steps);
    if (train.tokens) return tally.in_first(samples) >= *train.tokens - start.tokens;
    // As a quotient, so that 1.1 epochs of 100 samples are 110.
    return static_cast<double>(start.samples + samples) / static_cast<double>(data.samples_per_epoch()) >=
           *train.epochs;
  };
  if (!reaches_the_end(kMostSteps)) {
    throw InputError("train.{} takes more steps than the limit of {}", train.tokens ? "tokens" : "epochs",
                     kMostSteps);
  }
  int64_t least = std::max<int64_t>(start.step, 1);
  for (int64_t most = kMostSteps; least < most;) {
    const int64_t middle = (least + most) / 2;
    if (reaches_the_end(middle)) {
      most = middle;
    } else {
      least = middle + 1;
    }
  }
  set_steps(config, least);
}

int64_t tokens_in_first(int64_t samples, const Dataset& data) {
  const int64_t places = data.layout().sequence + data.layout().target_sequence;
  return std::llround(TokenTally(data, 0, samples * places).in_first(samples));
}

double planned_epochs(const Config& config, const Dataset& data, const RunPoint& start) {
  return static_cast<double>(start.samples + samples_between(config, start.step, config.train.steps)) /
         static_cast<double>(data.samples_per_epoch());
}

void warn_of_pretraining_defaults(const Config& config, const Dataset& data) {
  if (!config.model_from || data.samples_per_epoch() == 0) return;
  constexpr double kManyEpochs = 10;
  const auto has = [&](const char* key) { return config.given.contains(key); };
  const double epochs = planned_epochs(config, data);
  const bool has_length = has("train.steps") || has("train.epochs") || has("train.tokens");
  if (has("optimizer.lr") && (has_length || epochs < kManyEpochs)) return;
  const bool is_lora = config.model.lora.rank > 0;
  const Schedule& schedule = config.optimizer.schedule;
  log::warn(
      "{} left at the default for pre-training: this run takes a rate of {:g}, {} steps of warm-up and "
      "{:.{}f} "
      "epochs. {} usually takes optimizer.lr: {}, optimizer.warmup: 0.03 and train.epochs: 1 to 3, as in "
      "configs/tune/{}.yaml",
      has("optimizer.lr") ? "train.steps is"
      : has_length        ? "optimizer.lr is"
                          : "optimizer.lr and train.steps are",
      schedule.lr, schedule.warmup, epochs, epochs < kManyEpochs ? 2 : 0,
      is_lora ? "LoRA" : "Full fine-tuning", is_lora ? "2e-4" : "2e-5", is_lora ? "lora" : "full");
}

}  // namespace quaver
