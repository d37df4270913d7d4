#include "engine/data/objective.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.h"

namespace quaver::data {
namespace {

// The random numbers of one sample, in order.
class Draws {
 public:
  explicit Draws(uint64_t key) : key_(key) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(random_u64(key_, 0, next_++) % count); }

  // Keeps `count` of `items`, chosen uniformly, in rising order.
  void choose(std::vector<int32_t>& items, int64_t count) {
    for (int64_t i = 0; i < count; ++i) std::swap(items[i], items[i + below(std::ssize(items) - i)]);
    items.resize(count);
    std::sort(items.begin(), items.end());
  }

  // The lengths of `parts` runs that add up to `total`. None is empty unless `total` is 0.
  std::vector<int32_t> split(int64_t total, int64_t parts) {
    std::vector<int32_t> ends(std::max<int64_t>(total - 1, 0));
    std::iota(ends.begin(), ends.end(), 1);
    choose(ends, parts - 1);
    ends.push_back(static_cast<int32_t>(total));
    std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
    return ends;
  }

 private:
  uint64_t key_;
  uint64_t next_ = 0;
};

int32_t required(std::optional<int32_t> id, const char* token, const Config& config) {
  if (!id) {
    throw InputError("{}: model.family needs a {} token, and this tokenizer has none", config.data.tokenizer,
                     token);
  }
  return *id;
}

int64_t share_of(int64_t count, double rate) { return std::llround(static_cast<double>(count) * rate); }

// A short passage is a whole document, whose closing token the objective is about to add itself.
int64_t size_without(int32_t closing, const Passage& passage, int64_t window) {
  const bool is_closed = passage.size() > 1 && passage.size() < window && passage.ids.back() == closing;
  return passage.size() - int64_t{is_closed};
}

void set_length(const Row& row, int64_t length) {
  if (!row.length.empty()) row.length[0] = static_cast<int32_t>(length);
}

// Each token predicts the next.
class NextToken final : public Objective {
 public:
  explicit NextToken(int64_t sequence) : sequence_(sequence) {}

  int64_t window() const override { return sequence_ + 1; }
  int64_t overlap() const override { return 1; }

  void fill_from_text(const Passage& passage, uint64_t /*key*/, const Row& row) const override {
    fill_from_prompts(passage, row);
  }

  void fill_from_prompts(const Passage& passage, const Row& row) const override {
    const int64_t length = std::min(passage.size() - 1, sequence_);
    const bool is_isolated = !row.segments.empty();
    const uint8_t never_predicted = is_isolated ? kContext | kStartsDocument : kContext;
    for (int64_t i = 0; i < length; ++i) {
      row.tokens[i] = passage.ids[i];
      if ((passage.marks[i + 1] & never_predicted) == 0) row.targets[i] = passage.ids[i + 1];
    }
    set_length(row, length);
    for (int64_t i = 1; is_isolated && i < sequence_; ++i) {
      const bool starts = i < length ? (passage.marks[i] & (kStartsDocument | kDelimiter)) != 0 : i == length;
      row.segments[i] = row.segments[i - 1] + int32_t{starts};
      row.positions[i] = starts ? 0 : row.positions[i - 1] + 1;
    }
  }

 private:
  int64_t sequence_;
};

// BERT's: [CLS] A [SEP] B [SEP], where of the chosen tokens 80% become [MASK], 10% a random token and 10%
// stay. With fewer than two token types there is no B.
class MaskedTokens final : public Objective {
 public:
  MaskedTokens(const Config& config, const Tokenizer& tokenizer)
      : sequence_(config.data.sequence),
        rate_(config.data.mask_rate),
        has_pairs_(config.model.token_types >= 2),
        vocab_(tokenizer.vocab_size()),
        cls_(required(tokenizer.special().cls, "[CLS]", config)),
        sep_(required(tokenizer.special().sep, "[SEP]", config)),
        mask_(required(tokenizer.special().mask, "[MASK]", config)) {}

  int64_t window() const override { return sequence_ - (has_pairs_ ? 3 : 2); }

  void fill_from_text(const Passage& passage, uint64_t key, const Row& row) const override {
    Draws draws(key);
    const int64_t size = size_without(sep_, passage, window());
    const int64_t second = has_pairs_ && size > 1 ? 1 + draws.below(size - 1) : size;
    std::vector<int32_t> candidates;
    int32_t length = 0;
    const auto append = [&](int32_t id, bool is_second) {
      row.token_types[length] = int32_t{is_second};
      row.tokens[length++] = id;
    };
    append(cls_, false);
    for (int64_t i = 0; i < size; ++i) {
      if (i == second) append(sep_, false);
      if (!passage.is_context(i) && passage.ids[i] != sep_ && passage.ids[i] != cls_)
        candidates.push_back(length);
      append(passage.ids[i], i >= second);
    }
    append(sep_, second < size);
    set_length(row, length);

    const int64_t wanted = std::max<int64_t>(share_of(std::ssize(candidates), rate_), 1);
    draws.choose(candidates, std::min({wanted, std::ssize(candidates), std::ssize(row.predicted)}));
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      int32_t& token = row.tokens[candidates[i]];
      row.predicted[i] = candidates[i];
      row.targets[i] = token;
      const int64_t tenth = draws.below(10);
      if (tenth < 8) token = mask_;
      if (tenth == 8) token = static_cast<int32_t>(draws.below(vocab_));
    }
  }

  void fill_from_prompts(const Passage& /*passage*/, const Row& /*row*/) const override {
    throw Error("a masked model has no use for prompts");
  }

 private:
  int64_t sequence_;
  double rate_;
  bool has_pairs_;
  int64_t vocab_;
  int32_t cls_, sep_, mask_;
};

// T5's: the encoder reads text with a sentinel for each hidden span, and the decoder writes the spans.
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

std::span<int32_t> row_of(std::vector<int32_t>& field, int64_t samples, int64_t sample) {
  const std::size_t width = field.size() / samples;
  return std::span(field).subspan(sample * width, width);
}

}  // namespace

Row::Row(Batch& batch, int64_t sample)
    : tokens(row_of(batch.tokens, batch.samples, sample)),
      targets(row_of(batch.targets, batch.samples, sample)),
      decoder_tokens(row_of(batch.decoder_tokens, batch.samples, sample)),
      predicted(row_of(batch.predicted, batch.samples, sample)),
      token_types(row_of(batch.token_types, batch.samples, sample)),
      length(row_of(batch.lengths, batch.samples, sample)),
      segments(row_of(batch.segments, batch.samples, sample)),
      positions(row_of(batch.positions, batch.samples, sample)) {}

Batch blank_batch(const BatchLayout& layout, int64_t samples, int32_t pad) {
  const int64_t tokens = samples * layout.sequence;
  Batch batch{.samples = samples};
  batch.tokens.assign(tokens, pad);
  batch.targets.assign(samples * layout.targets_per_sample(), kNoTarget);
  batch.decoder_tokens.assign(samples * layout.target_sequence, pad);
  batch.predicted.assign(samples * layout.predictions, 0);
  if (layout.predictions > 0) batch.token_types.assign(tokens, 0);
  if (layout.padded) batch.lengths.assign(samples, static_cast<int32_t>(layout.sequence));
  if (layout.isolated) {
    batch.segments.assign(tokens, 0);
    batch.positions.resize(tokens);
    for (int64_t i = 0; i < tokens; ++i) batch.positions[i] = static_cast<int32_t>(i % layout.sequence);
  }
  return batch;
}

std::unique_ptr<Objective> make_objective(const Config& config, const Tokenizer& tokenizer) {
  if (config.model.family == Family::bert) return std::make_unique<MaskedTokens>(config, tokenizer);
  if (config.model.family == Family::t5) return std::make_unique<HiddenSpans>(config, tokenizer);
  return std::make_unique<NextToken>(config.data.sequence);
}

std::pair<int64_t, int64_t> last_answer(const Passage& passage) {
  int64_t last = passage.size();
  while (last > 0 && passage.is_context(last - 1)) --last;
  int64_t first = last;
  while (first > 0 && !passage.is_context(first - 1)) --first;
  return {first, last};
}

}  // namespace quaver::data
