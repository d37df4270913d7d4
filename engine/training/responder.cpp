#include "engine/training/responder.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/training/placement.h"
#include "engine/training/snapshot.h"

namespace quaver {

Inference::Inference(ModelFolder model, const std::vector<std::string>& overrides, SamplingOptions options)
    : model_(std::move(model)), config_(config_of(model_, overrides)), options_(std::move(options)) {
  // Only a run's own config says that the weights were trained in FP8.
  if (!model_.checkpoint && !config_.given.contains("fp8.enabled")) config_.fp8.enabled = false;
  if (config_.model.tuning == Tuning::preference) config_.model.tuning = Tuning::none;
  tokenizer_ = load_tokenizer(config_);
}

std::unique_ptr<Learner> Inference::load(const BatchLayout& layout, Purpose purpose, int64_t prompts) const {
  Config config = config_;
  config.train.batch = std::min(prompts, options_.batch);
  config.train.micro_batch.reset();
  std::unique_ptr<Learner> learner = place_learner(config, layout, purpose).learner;
  load_weights(*learner, model_, config.model);
  if (options_.merge_lora) learner->model().fuse_adapters(learner->device());
  return learner;
}

int32_t Inference::draw(std::span<float> logits, int64_t prompt, int64_t index) const {
  const double uniform = random_uniform(options_.seed, prompt, index);
  // A decoder can learn from token files without being told its tokenizer.
  if (config_.model.task == Task::next_token && tokenizer_->files().empty())
    return sample_token(logits, options_, uniform);
  logits = logits.first(std::min(std::ssize(logits), tokenizer_->vocab_size()));
  constexpr float kNever = std::numeric_limits<float>::lowest();
  while (true) {
    const int32_t id = sample_token(logits, options_, uniform);
    const bool is_gap = tokenizer_->decode({&id, 1}).ends_with(fmt::format("<|{}|>", id));
    if (!is_gap || logits[id] == kNever) return id;
    logits[id] = kNever;
  }
}

int64_t Inference::sequence_for(int64_t length) const {
  return config_.model.layer.mask == MaskType::arbitrary ? config_.data.sequence : length;
}

std::vector<int32_t> Inference::checked(std::vector<int32_t> ids) const {
  if (ids.empty()) throw InputError("the prompt is empty");
  if (std::ranges::max(ids) >= config_.model.vocab)
    throw InputError("the prompt has a token outside the model's vocabulary of {}", config_.model.vocab);
  return ids;
}

int32_t Inference::required(std::optional<int32_t> id, const char* token) const {
  if (!id)
    throw InputError("{}: the model needs a {} token, and this tokenizer has none", config_.data.tokenizer,
                     token);
  return *id;
}

}  // namespace quaver
