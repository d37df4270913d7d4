#include <algorithm>

#include "engine/data/tasks/draws.h"
#include "engine/data/tasks/tasks.h"

namespace quaver::data {
namespace {

// The encoder reads text with a sentinel for each hidden span, and the decoder writes the spans.
class HiddenSpans final : public Objective {
 public:
  HiddenSpans(const Config& config, const Tokenizer& tokenizer)
      : sequence_(config.data.sequence),
        rate_(config.data.mask_rate),
        mean_span_(config.data.mean_span),
        sentinels_(tokenizer.special().sentinels),
        start_(required(tokenizer.special().pad, "padding", config)),
        eos_(required(tokenizer.special().eos, "</s>", config)) {
    if (sentinels_.empty()) required(std::nullopt, "<extra_id_0>", config);
    while (most_hidden_ + 1 + spans(most_hidden_ + 1) + 1 <= config.data.target_sequence) ++most_hidden_;
    // The input grows by 0 or 1 with each token, so this window fills the sequence exactly.
    for (window_ = sequence_ - 1; input_length(window_ + 1) <= sequence_;) ++window_;
  }

  int64_t window() const override { return window_; }

  void fill_from_text(const Passage& passage, uint64_t key, const Row& row) const override {
    int64_t first = 0;
    while (passage.is_context(first)) ++first;
    const int64_t size = size_without(eos_, passage, window_) - first;
    const auto* next = passage.ids.data() + first;
    std::vector<int32_t> input(next - std::min(first, sequence_ - input_length(size)), next);
    std::vector<int32_t> target;

    Draws draws(key);
    const int64_t hidden_count = hidden(size);
    const std::vector<int32_t> hidden_runs = draws.split(hidden_count, spans(hidden_count));
    const std::vector<int32_t> kept_runs = draws.split(size - hidden_count, std::ssize(hidden_runs));
    for (std::size_t span = 0; span < hidden_runs.size(); ++span) {
      input.insert(input.end(), next, next + kept_runs[span]);
      next += kept_runs[span];
      input.push_back(sentinels_[span]);
      target.push_back(sentinels_[span]);
      target.insert(target.end(), next, next + hidden_runs[span]);
      next += hidden_runs[span];
    }
    input.push_back(eos_);
    target.push_back(eos_);
    write(input, target, row);
  }

  void fill_from_prompts(const Passage& passage, const Row& row) const override {
    const auto [first, last] = last_answer(passage);
    std::vector<int32_t> input(passage.ids.begin(), passage.ids.begin() + first);
    if (input.empty() || input.back() != eos_) input.push_back(eos_);
    if (std::ssize(input) > sequence_) {
      input.resize(sequence_);
      input.back() = eos_;
    }
    write(input, std::span(passage.ids).subspan(first, std::min(last - first, std::ssize(row.targets))), row);
  }

 private:
  int64_t hidden(int64_t tokens) const {
    return std::max<int64_t>(std::min({share_of(tokens, rate_), tokens / 2, most_hidden_}), 1);
  }
  int64_t spans(int64_t hidden_count) const {
    return std::clamp<int64_t>(share_of(hidden_count, 1 / mean_span_), 1, std::ssize(sentinels_));
  }
  int64_t input_length(int64_t tokens) const { return tokens - hidden(tokens) + spans(hidden(tokens)) + 1; }

  void write(std::span<const int32_t> input, std::span<const int32_t> target, const Row& row) const {
    std::copy(input.begin(), input.end(), row.tokens.begin());
    set_length(row, std::ssize(input));
    std::copy(target.begin(), target.end(), row.targets.begin());
    row.padding += std::ssize(row.decoder_tokens) - std::ssize(target);
    row.decoder_tokens[0] = start_;
    std::copy(target.begin(), target.end() - 1, row.decoder_tokens.begin() + 1);
  }

  int64_t sequence_;
  double rate_;
  double mean_span_;
  std::vector<int32_t> sentinels_;
  int32_t start_, eos_;
  int64_t most_hidden_ = 1;  // what fits data.target_sequence with its sentinels and </s>
  int64_t window_ = 0;
};

}  // namespace

std::unique_ptr<Objective> make_hidden_spans(const Config& config, const Tokenizer& tokenizer) {
  return std::make_unique<HiddenSpans>(config, tokenizer);
}

}  // namespace quaver::data
