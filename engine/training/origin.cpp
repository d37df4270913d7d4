#include "engine/training/origin.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "engine/config/saved_model.h"
#include "engine/training/pitfalls.h"
#include "engine/training/references.h"
#include "engine/training/snapshot.h"

namespace quaver {
namespace {

// The special tokens that close the answers of the first samples, whatever laid those out.
std::set<int32_t> answer_endings(const Config& config, const Tokenizer& tokenizer, const Dataset& data) {
  constexpr int64_t kSamplesSeen = 1024;
  std::set<int32_t> endings;
  if (config.model.task != Task::next_token || config.model.has_labels() || !data.layout().ragged)
    return endings;
  const auto was_added = [&](int32_t id) {
    return std::ranges::count(config.added_tokens, tokenizer.decode({&id, 1})) > 0;
  };
  for (int64_t index = 0; index < std::min(kSamplesSeen, data.samples_per_epoch()); ++index) {
    const std::vector<int32_t> targets = data.training(index, 1).targets;
    // An answer follows a prompt, and one that reaches the end of its sample may be cut.
    for (int64_t last = std::ranges::find(targets, kNoTarget) - targets.begin() + 1;
         last + 1 < std::ssize(targets); ++last) {
      if (targets[last] == kNoTarget || targets[last + 1] != kNoTarget) continue;
      if (tokenizer.is_control(targets[last]) || was_added(targets[last])) {
        endings.insert(targets[last]);
      } else if (targets[last - 1] != kNoTarget && tokenizer.is_control(targets[last - 1]) &&
                 tokenizer.decode({&targets[last], 1}) == "\n") {
        endings.insert(targets[last - 1]);  // some templates train the line end after it
      }
    }
  }
  return endings;
}

// `weights` are absent if the run starts from its seed.
void put_first_weights(Learner& learner, const Config& config, const std::optional<StoredWeights>& weights) {
  if (!weights) return learner.initialize();
  // Nothing is cast yet, or a frozen weight would keep the amax of its random start.
  if (config.model.lora.rank > 0 || !weights->new_modules().empty())
    learner.model().parameters().initialize(learner.device(), config.run.seed);
  weights->load_into(learner.device(), learner.model().parameters());
  learner.weights_changed();
}

// For a run whose checkpoint lacks the references of some pairs.
void reload_first_weights(Learner& learner, const Config& config) {
  try {
    put_first_weights(learner, config,
                      config.model_from
                          ? std::optional(starting_weights(open_model(*config.model_from), config))
                          : std::nullopt);
  } catch (const InputError& error) {
    throw InputError("some preference pairs are new to this run, and need the model that it started with: {}",
                     error.what());
  }
}

}  // namespace

Origin::Origin(const Config& config, const Tokenizer& tokenizer, Dataset& data,
               std::optional<Checkpoint> resumed)
    : config_(config),
      tokenizer_(tokenizer),
      data_(data),
      resumed_(std::move(resumed)),
      endings_(answer_endings(config, tokenizer, data)) {
  warn_of_stretched_texts(config, data);
  if (resumed_ || config.model_from) {
    const ModelFolder source = resumed_ ? ModelFolder(*resumed_) : open_model(*config.model_from);
    warn_of_rescaled_adapter(config_of(source).model.lora, config.model.lora,
                             source.adapter.value_or(source.path));
    files_ = carried_files(source, config.model);
    if (!resumed_) weights_ = starting_weights(source, config);
  }
  add_stop_ids(files_, tokenizer.special(), config.model, endings_);
}

void Origin::load_first_weights(Learner& learner) {
  put_first_weights(learner, config_, weights_);
  if (!weights_) return;
  log::info("Starting from {}", config_.model_from->string());
  if (!weights_->new_modules().empty())
    log::info("New for the {} labels: {}", config_.model.labels.size(),
              fmt::join(weights_->new_modules(), ", "));
  warn_of_untrained_endings(config_, *weights_, learner.model().parameters(), tokenizer_, endings_);
  weights_.reset();
}

void Origin::load(Learner& learner, int64_t first, int64_t last) {
  if (!resumed_) load_first_weights(learner);
  if (config_.model.tuning == Tuning::preference) {
    References references(resumed_);
    references.supply(data_, first, last, learner, [&] {
      if (resumed_) reload_first_weights(learner, config_);
    });
    files_[kReferencesFile] = references.file();
  }
  if (!resumed_) return;
  resume_from(learner, *resumed_);
  log::info("Resuming from {}", resumed_->folder.string());
}

void load_for_evaluation(Learner& learner, const ModelFolder& model, const Config& config, Dataset& data) {
  warn_of_stretched_texts(config, data);
  if (config.model.tuning == Tuning::preference) {
    References(model.checkpoint).supply(data, 0, 0, learner, [&] {
      if (model.checkpoint && config_of(model).model.tuning == Tuning::preference)
        return reload_first_weights(learner, config_of(model));
      log::warn("{} is no run of model.task preference, so it is measured against itself",
                model.path.string());
      load_weights(learner, model, config.model);
    });
  }
  load_weights(learner, model, config.model);
}

}  // namespace quaver
