#include "engine/data/dataset.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/data/data_files.h"
#include "engine/data/order.h"
#include "engine/data/samples.h"
#include "engine/data/tasks/record_dataset.h"

namespace quaver {
namespace data {
namespace {

// Streams of the run's seed.
enum Stream : uint64_t { kOrder = 0xDA7A0, kMasks, kRandomTokens };
// Validation hides the same tokens whatever the seed, so that runs can be compared.
constexpr uint64_t kValidationSeed = 0;

BatchLayout unpadded_layout(const DataConfig& data) {
  return {.sequence = data.sequence,
          .target_sequence = data.target_sequence,
          .predictions = data.predictions,
          .isolated = data.isolate};
}

class FileDataset final : public Dataset {
 public:
  FileDataset(const Config& config, const Tokenizer& tokenizer)
      : seed_(config.run.seed),
        layout_(unpadded_layout(config.data)),
        objective_(make_objective(config, tokenizer)) {
    const DataConfig& data = config.data;
    if (const auto pad = tokenizer.special().pad; pad && *pad < config.model.vocab) pad_ = *pad;
    const ChosenFiles files = choose_files(data, account_);
    if (data.weights.empty()) add_training(account_.training.files, std::nullopt, config, tokenizer);
    const double total_weight = std::accumulate(data.weights.begin(), data.weights.end(), 0.0);
    for (std::size_t i = 0; i < data.weights.size(); ++i) {
      add_training(files.training[i], data.weights[i] / total_weight, config, tokenizer);
    }
    for (const auto& corpus : open_corpora(files.validation, config, tokenizer, account_.validation.notes)) {
      Split split = cut_samples(corpus, 1, config, *objective_);
      account_.validation.tally += split.tally;
      validation_.push_back(std::move(split.validation));
      if (validation_.back()->count() == 0)
        throw InputError("{}: one token is too few to validate on", corpus->name());
    }
    const auto needs_padding = [](const auto& sources) {
      return std::any_of(sources.begin(), sources.end(),
                         [](const auto& samples) { return samples->needs_padding(); });
    };
    layout_.padded = config.model.layer.mask != MaskType::causal &&
                     (needs_padding(training_) || needs_padding(validation_));
    layout_.ragged = needs_padding(training_);
    // Of packed text, only the last window is short.
    layout_.ragged_validation = std::ranges::any_of(validation_, [&](const auto& samples) {
      return samples->needs_padding() && (samples->corpus().has_prompts() || data.pack == false);
    });
  }

  const BatchLayout& layout() const override { return layout_; }
  int64_t samples_per_epoch() const override { return total_count(training_); }
  int64_t validation_samples() const override { return total_count(validation_); }

  Batch training(int64_t first, int64_t count) const override {
    if (training_.empty()) throw InputError("data.train is empty: there is nothing to train on");
    Batch batch = blank_batch(layout_, count, pad_);
    for (int64_t i = 0; i < count; ++i) {
      const Draw draw = interleaved(first + i, shares_);
      const Samples& samples = *training_[draw.source];
      const uint64_t epoch_key =
          random_u64(random_u64(seed_, kOrder, draw.source), 0, draw.index / samples.count());
      const int64_t index =
          shuffled(draw.index % samples.count(), samples.count(), random_u64(epoch_key, 1, 0));
      fill(samples, samples.read(index, epoch_key), random_u64(seed_, kMasks, first + i), Row(batch, i));
    }
    return batch;
  }

  Batch validation(int64_t first, int64_t count) const override {
    Batch batch = blank_batch(layout_, count, pad_);
    int64_t start = 0;
    for (const auto& samples : validation_) {
      for (int64_t i = std::max(first, start); i < std::min(first + count, start + samples->count()); ++i) {
        fill(*samples, samples->read(i - start, 0), random_u64(kValidationSeed, kMasks, i),
             Row(batch, i - first));
      }
      start += samples->count();
    }
    return batch;
  }

 private:
  using Sources = std::vector<std::unique_ptr<Samples>>;

  static int64_t total_count(std::span<const std::unique_ptr<Samples>> sources) {
    int64_t total = 0;
    for (const auto& samples : sources) total += samples->count();
    return total;
  }

  // `weight` is the files' part of all samples. With none, each source's share is its size.
  void add_training(const Paths& files, std::optional<double> weight, const Config& config,
                    const Tokenizer& tokenizer) {
    const double held_out = account_.validation.files.empty() ? config.data.validation_fraction : 0;
    for (const auto& corpus : open_corpora(files, config, tokenizer, account_.training.notes)) {
      Split split = cut_samples(corpus, held_out, config, *objective_);
      account_.training.tally += split.tally;
      training_.push_back(std::move(split.training));
      validation_.push_back(std::move(split.validation));
    }
    const auto added = std::span(training_).subspan(shares_.size());
    const double scale = weight ? *weight * 0x1p40 / static_cast<double>(total_count(added)) : 1;
    for (const auto& samples : added) {
      shares_.push_back(std::max<int64_t>(std::llround(static_cast<double>(samples->count()) * scale), 1));
    }
  }

  void fill(const Samples& samples, const Passage& passage, uint64_t key, const Row& row) const {
    if (samples.corpus().has_prompts()) return objective_->fill_from_prompts(passage, row);
    objective_->fill_from_text(passage, key, row);
  }

  uint64_t seed_;
  BatchLayout layout_;
  std::unique_ptr<Objective> objective_;
  int32_t pad_ = 0;
  Sources training_;
  std::vector<int64_t> shares_;  // of each source of training_
  Sources validation_;
};

class RandomDataset final : public Dataset {
 public:
  explicit RandomDataset(const Config& config)
      : config_(config),
        layout_(config.model.tuning == Tuning::none ? unpadded_layout(config.data) : record_layout(config)) {}

  const BatchLayout& layout() const override { return layout_; }
  int64_t samples_per_epoch() const override { return int64_t{1} << 40; }
  int64_t validation_samples() const override { return 0; }
  Batch validation(int64_t /*first*/, int64_t count) const override { return blank_batch(layout_, count, 0); }

  Batch training(int64_t first, int64_t count) const override {
    Batch batch = blank_batch(layout_, count, 0);
    for (int64_t sample = 0; sample < count; ++sample) {
      const Row row(batch, sample);
      const uint64_t key = random_u64(config_.run.seed, kRandomTokens, first + sample);
      randomize(row.tokens, key, 0);
      randomize(row.targets, key, 1);
      randomize(row.decoder_tokens, key, 2);
      for (int64_t i = 0; i < layout_.predictions; ++i) {
        row.predicted[i] = static_cast<int32_t>(i * layout_.sequence / layout_.predictions);
      }
    }
    if (config_.model.tuning != Tuning::none) suit_random_batch(config_, batch);
    return batch;
  }

 private:
  void randomize(std::span<int32_t> ids, uint64_t key, uint32_t field) const {
    RandomBits bits{};
    for (uint32_t i = 0; i < ids.size(); ++i) {
      if (i % 4 == 0) bits = philox(key, i, field, 0, 0);
      ids[i] = static_cast<int32_t>(bits.word[i % 4] * static_cast<uint64_t>(config_.model.vocab) >> 32);
    }
  }

  Config config_;
  BatchLayout layout_;
};

}  // namespace
}  // namespace data

std::unique_ptr<Dataset> open_dataset(const Config& config) {
  if (config.data.train.empty() && config.data.validation.empty()) {
    throw InputError("data.train is empty: name a text, JSON Lines or token file there");
  }
  if (config.model.tuning != Tuning::none) return std::make_unique<data::RecordDataset>(config);
  return std::make_unique<data::FileDataset>(config, *load_tokenizer(config));
}

std::unique_ptr<Dataset> random_dataset(const Config& config) {
  return std::make_unique<data::RandomDataset>(config);
}

}  // namespace quaver
