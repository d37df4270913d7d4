#include "engine/training/generation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/log.h"
#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/data/document_encoder.h"
#include "engine/training/placement.h"
#include "engine/training/snapshot.h"

namespace quaver {
namespace {

using Ids = std::vector<int32_t>;

// Whether `text` ends with the start of `ending`, which may take several tokens.
bool ends_inside(std::string_view text, std::string_view ending) {
  while (!ending.empty() && !text.ends_with(ending)) ending.remove_suffix(1);
  return !ending.empty();
}

// The kinds of generation, over one model and its tokenizer.
class Generator {
 public:
  Generator(const ModelFolder& model, const std::vector<std::string>& overrides,
            const SamplingOptions& options, const TextSink& write)
      : model_(model),
        config_(config_of(model, overrides)),
        tokenizer_(load_tokenizer(config_)),
        options_(options),
        write_(write) {
    config_.train.micro_batch = 1;
  }

  void run(const std::string& prompt) {
    if (options_.chat && config_.model.task != Task::next_token)
      throw InputError("only a decoder can chat; give BERT and T5 a plain prompt");
    if (config_.model.task == Task::masked_tokens) return fill_masks(prompt);
    if (config_.model.decoder_layers > 0) return answer(prompt);
    if (config_.model.layer.mask != MaskType::causal)
      throw InputError("model.mask is not causal, so this decoder cannot continue a prompt");
    if (options_.chat) return reply(prompt);
    Ids ids = checked(encoder().prompt(prompt));
    load_decoder(ids);
    write_(prompt);
    extend(blank_batch(learner_->layout(), 1), std::move(ids), 0);
  }

 private:
  data::DocumentEncoder encoder() const { return {*tokenizer_, config_.data, config_.model.task}; }

  void reply(const std::string& prompt) {
    data::Chat chat;
    if (!options_.system.empty()) chat.messages.push_back(data::Message::of("system", options_.system));
    chat.messages.push_back(data::Message::of("user", prompt));
    const auto [ids, ending] = encoder().chat_prompt(std::move(chat));
    load_decoder(checked(ids));
    extend(blank_batch(learner_->layout(), 1), ids, ids.size(), ending);
  }

  void answer(const std::string& prompt) {
    Ids source = checked(encoder().prompt(prompt));
    if (const int64_t most = config_.data.sequence; std::ssize(source) > most) {
      log::warn("The prompt is cut from {} tokens to data.sequence, {}", source.size(), most);
      source.erase(source.begin() + most - 1, source.end() - 1);  // the closing token stays
    }
    const Ids start = checked({required(tokenizer_->special().pad, "padding")});
    load({.sequence = encoder_sequence(std::ssize(source)),
          .target_sequence = window_for(config_.data.target_sequence, start),
          .padded = true},
         Purpose::generate);
    extend(encoder_batch(source), start, 1);
  }

  // From left to right, so each choice sees those before it. A long text is read around each mask.
  void fill_masks(const std::string& prompt) {
    const SpecialTokens& special = tokenizer_->special();
    const Ids ends = checked({required(special.cls, "[CLS]"), required(special.sep, "[SEP]")});
    const int32_t mask = required(special.mask, "[MASK]");
    Ids ids;
    tokenizer_->encode(prompt, ids);
    if (std::ranges::count(checked(ids), mask) == 0)
      throw InputError("the prompt has no {} for this model to fill", tokenizer_->decode({&mask, 1}));
    const int64_t size = std::ssize(ids);
    const int64_t window = std::min(config_.data.sequence - 2, size);
    load({.sequence = encoder_sequence(window + 2), .predictions = 1, .padded = true}, Purpose::infer);
    for (int64_t place = 0; place < size; ++place) {
      if (ids[place] != mask) continue;
      const int64_t first = std::clamp<int64_t>(place - window / 2, 0, size - window);
      Ids sample = ends;
      sample.insert(sample.begin() + 1, ids.begin() + first, ids.begin() + first + window);
      Batch batch = encoder_batch(sample);
      batch.predicted[0] = static_cast<int32_t>(1 + place - first);
      const int64_t second = std::ranges::find(sample, ends[1]) - sample.begin() + 1;
      if (config_.model.token_types >= 2)
        std::fill(batch.token_types.begin() + second, batch.token_types.end(), 1);
      ids[place] = draw(learner_->logits(batch, 0), place);
    }
    write_(tokenizer_->decode(ids));
  }

  // Samples what follows `ids`, and writes it, up to the end token or the text `ending`. The first
  // `unspoken` of them are no part of the text.
  void extend(Batch batch, Ids ids, std::size_t unspoken, const std::string& ending = {}) {
    const auto decoded = [&] { return tokenizer_->decode(std::span(ids).subspan(unspoken)); };
    std::size_t written = decoded().size();
    const auto write_rest = [&](std::string_view text) {
      if (text.size() > written) write_(text.substr(std::exchange(written, text.size())));
    };
    Continuation continuation(*learner_, std::move(batch));
    for (int64_t index = 0; index < options_.max_tokens; ++index) {
      const int32_t next = draw(continuation.logits_after(ids), index);
      if (next == tokenizer_->special().eos) break;
      ids.push_back(next);
      const std::string text = decoded();
      if (!ending.empty() && text.find(ending) != std::string::npos)
        return write_rest(text.substr(0, text.find(ending)));
      // A token can end inside a character, which decodes as U+FFFD until the next one completes it.
      if (!text.ends_with("\uFFFD") && !ends_inside(text, ending)) write_rest(text);
    }
    write_rest(decoded());
  }

  void load_decoder(const Ids& prompt) {
    if (const int64_t most = config_.data.sequence; std::ssize(prompt) > most)
      log::warn("The model sees only the last {} of the prompt's {} tokens; that is data.sequence", most,
                prompt.size());
    load({.sequence = window_for(config_.data.sequence, prompt)}, Purpose::generate);
  }

  void load(const BatchLayout& layout, Purpose purpose) {
    learner_ = place_learner(config_, layout, purpose).learner;
    load_weights(*learner_, model_, config_.model);
    if (options_.merge_lora) learner_->model().fuse_adapters(learner_->device());
  }

  int32_t draw(std::span<const float> logits, int64_t index) const {
    return sample_token(logits, options_, random_uniform(options_.seed, 0, index));
  }

  int64_t window_for(int64_t most, const Ids& ids) const {
    return std::min(most, std::ssize(ids) + std::min(most, options_.max_tokens));
  }

  // A mask file fits only the sequence that it was made for.
  int64_t encoder_sequence(int64_t length) const {
    return config_.model.layer.mask == MaskType::arbitrary ? config_.data.sequence : length;
  }

  Batch encoder_batch(const Ids& ids) const {
    Batch batch = blank_batch(learner_->layout(), 1);
    std::ranges::copy(ids, batch.tokens.begin());
    batch.lengths[0] = static_cast<int32_t>(ids.size());
    return batch;
  }

  Ids checked(Ids ids) const {
    if (ids.empty()) throw InputError("the prompt is empty");
    if (std::ranges::max(ids) >= config_.model.vocab)
      throw InputError("the prompt has a token outside the model's vocabulary of {}", config_.model.vocab);
    return ids;
  }

  int32_t required(std::optional<int32_t> id, const char* token) const {
    if (!id)
      throw InputError("{}: the model needs a {} token, and this tokenizer has none", config_.data.tokenizer,
                       token);
    return *id;
  }

  const ModelFolder& model_;
  Config config_;
  std::unique_ptr<Tokenizer> tokenizer_;
  SamplingOptions options_;
  const TextSink& write_;
  std::unique_ptr<Learner> learner_;
};

}  // namespace

int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double draw) {
  if (!std::all_of(logits.begin(), logits.end(), is_finite)) throw Error("the model's logits are not finite");
  if (options.temperature == 0)
    return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  Ids order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
  if (options.top_k > 0 && options.top_k < std::ssize(order)) order.resize(options.top_k);

  std::vector<double> cumulative(order.size());
  double sum = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    cumulative[i] = sum += std::exp((logits[order[i]] - logits[order.front()]) / options.temperature);
  }
  const auto last = std::lower_bound(cumulative.begin(), cumulative.end() - 1, options.top_p * sum);
  return order[std::upper_bound(cumulative.begin(), last, draw * *last) - cumulative.begin()];
}

std::vector<float> Continuation::logits_after(std::span<const int32_t> ids) {
  Ids& window = batch_.decoder_tokens.empty() ? batch_.tokens : batch_.decoder_tokens;
  const int64_t room = std::ssize(window);
  if (cache_.length > 0 && cache_.length < room) return learner_.next_logits(cache_, ids.back());
  const int64_t length = cache_.length == 0 ? std::min(room, std::ssize(ids)) : room - room / 4;
  std::ranges::copy(ids.last(length), window.begin());
  return learner_.logits(batch_, length - 1, 1, &cache_);
}

void generate(const ModelFolder& model, const std::vector<std::string>& overrides, const std::string& prompt,
              const SamplingOptions& options, const TextSink& write) {
  Generator(model, overrides, options, write).run(prompt);
}

}  // namespace quaver
