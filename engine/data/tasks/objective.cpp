#include "engine/data/tasks/objective.h"

#include <cmath>

#include "core/error.h"
#include "engine/data/tasks/tasks.h"

namespace quaver::data {
namespace {

template <typename Value>
std::span<Value> row_of(std::vector<Value>& field, int64_t samples, int64_t sample) {
  const std::size_t width = field.size() / samples;
  return std::span(field).subspan(sample * width, width);
}

}  // namespace

int32_t required(std::optional<int32_t> id, const char* token, const Config& config) {
  if (!id) {
    throw InputError("{}: model.family needs a {} token, and this tokenizer has none", config.data.tokenizer,
                     token);
  }
  return *id;
}

void require_known(int64_t id, int64_t vocab) {
  if (id >= vocab) throw InputError("it has the token {}, and model.vocab is {}", id, vocab);
}

int64_t share_of(int64_t count, double rate) { return std::llround(static_cast<double>(count) * rate); }

int64_t size_without(int32_t closing, const Passage& passage, int64_t window) {
  const bool is_closed = passage.size() > 1 && passage.size() < window && passage.ids.back() == closing;
  return passage.size() - int64_t{is_closed};
}

void set_length(const Row& row, int64_t length) {
  if (!row.length.empty()) row.length[0] = static_cast<int32_t>(length);
  row.padding += std::ssize(row.tokens) - length;
}

Row::Row(Batch& batch, int64_t sample)
    : tokens(row_of(batch.tokens, batch.samples, sample)),
      targets(row_of(batch.targets, batch.samples, sample)),
      decoder_tokens(row_of(batch.decoder_tokens, batch.samples, sample)),
      predicted(row_of(batch.predicted, batch.samples, sample)),
      token_types(row_of(batch.token_types, batch.samples, sample)),
      length(row_of(batch.lengths, batch.samples, sample)),
      segments(row_of(batch.segments, batch.samples, sample)),
      positions(row_of(batch.positions, batch.samples, sample)),
      spans(row_of(batch.spans, batch.samples, sample)),
      sides(row_of(batch.sides, batch.samples, sample)),
      references(row_of(batch.references, batch.samples, sample)),
      padding(batch.padding) {}

Batch blank_batch(const BatchLayout& layout, int64_t samples, int32_t pad) {
  const int64_t tokens = samples * layout.sequence;
  Batch batch{.samples = samples};
  batch.tokens.assign(tokens, pad);
  batch.targets.assign(samples * layout.targets_per_sample(), kNoTarget);
  batch.decoder_tokens.assign(samples * layout.target_sequence, pad);
  batch.predicted.assign(samples * layout.predictions, 0);
  if (layout.predictions > 0) batch.token_types.assign(tokens, 0);
  if (layout.padded) batch.lengths.assign(samples, static_cast<int32_t>(layout.sequence));
  batch.spans.resize(layout.pooled ? batch.targets.size() : 0);
  batch.sides.resize(layout.paired ? batch.targets.size() : 0);
  batch.references.resize(batch.sides.size());
  if (layout.isolated) {
    batch.segments.assign(tokens, 0);
    batch.positions.resize(tokens);
    for (int64_t i = 0; i < tokens; ++i) batch.positions[i] = static_cast<int32_t>(i % layout.sequence);
  }
  return batch;
}

std::unique_ptr<Objective> make_objective(const Config& config, const Tokenizer& tokenizer) {
  if (config.model.task == Task::masked_tokens) return make_masked_tokens(config, tokenizer);
  if (config.model.task == Task::hidden_spans) return make_hidden_spans(config, tokenizer);
  return make_next_token(config);
}

std::pair<int64_t, int64_t> last_answer(const Passage& passage) {
  int64_t last = passage.size();
  while (last > 0 && passage.is_context(last - 1)) --last;
  int64_t first = last;
  while (first > 0 && !passage.is_context(first - 1)) --first;
  return {first, last};
}

}  // namespace quaver::data
