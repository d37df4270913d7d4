#include "engine/training/generation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/training/placement.h"
#include "engine/training/snapshot.h"

namespace quaver {

int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double draw) {
  if (!std::all_of(logits.begin(), logits.end(), is_finite)) throw Error("the model's logits are not finite");
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
  if (options.temperature == 0) return order.front();
  if (options.top_k > 0 && options.top_k < std::ssize(order)) order.resize(options.top_k);

  std::vector<double> cumulative(order.size());
  double sum = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    cumulative[i] = sum += std::exp((logits[order[i]] - logits[order.front()]) / options.temperature);
  }
  const auto last = std::lower_bound(cumulative.begin(), cumulative.end() - 1, options.top_p * sum);
  return order[std::upper_bound(cumulative.begin(), last, draw * *last) - cumulative.begin()];
}

void generate(const Checkpoint& checkpoint, const std::vector<std::string>& overrides,
              const std::string& prompt, const SamplingOptions& options,
              const std::function<void(std::string_view)>& write) {
  Config config = config_of(checkpoint, overrides);
  if (config.model.layer.mask != MaskType::causal || config.model.decoder_layers > 0) {
    throw InputError("{}: only a causal decoder can continue a prompt", checkpoint.folder.string());
  }
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(config);
  std::vector<int32_t> ids = tokenizer->encode_with_template(prompt);
  if (ids.empty()) throw InputError("the prompt is empty");
  if (*std::max_element(ids.begin(), ids.end()) >= config.model.vocab) {
    throw InputError("the prompt has a token outside the model's vocabulary of {}", config.model.vocab);
  }

  config.train.micro_batch = 1;
  const int64_t window = std::min(config.data.sequence, std::ssize(ids) + options.max_tokens);
  const BatchLayout layout{.sequence = window};
  const std::unique_ptr<Learner> learner = place_learner(config, layout, Purpose::infer).learner;
  load_weights(*learner, checkpoint);

  write(prompt);
  std::size_t written = tokenizer->decode(ids).size();
  Batch batch = blank_batch(layout, 1);
  for (int64_t index = 0; index < options.max_tokens; ++index) {
    const int64_t length = std::min(window, std::ssize(ids));
    std::copy(ids.end() - length, ids.end(), batch.tokens.begin());
    const int32_t next =
        sample_token(learner->logits(batch, length - 1), options, random_uniform(options.seed, 0, index));
    if (next == tokenizer->special().eos) break;
    ids.push_back(next);
    // A token can end inside a character, which decodes as U+FFFD until the next one completes it.
    const std::string text = tokenizer->decode(ids);
    if (text.size() <= written || (text.ends_with("\uFFFD") && index + 1 < options.max_tokens)) continue;
    write(std::string_view(text).substr(std::exchange(written, text.size())));
  }
}

}  // namespace quaver
