#pragma once

#include <memory>

#include "engine/config/config.h"
#include "engine/data/corpus.h"
#include "engine/tokenizers/tokenizer.h"
#include "layers/models/batch.h"

namespace quaver::data {

// One sample's part of each field of a Batch. A field that the layout lacks is empty.
struct Row {
  Row(Batch& batch, int64_t sample);

  std::span<int32_t> tokens, targets, decoder_tokens, predicted, token_types, length, segments, positions;
  std::span<int32_t> spans, sides;
  std::span<float> references;
  int64_t& padding;  // of the whole batch
};

// `samples` full-length samples of `pad`, with no targets.
Batch blank_batch(const BatchLayout& layout, int64_t samples, int32_t pad);

// What a model learns from text: it turns a passage into inputs and targets.
class Objective {
 public:
  virtual ~Objective() = default;

  // The tokens of text that make a full sample.
  virtual int64_t window() const = 0;
  // 1 if the first token of a window is never a target, so that it is also the last of the one before.
  virtual int64_t overlap() const { return 0; }

  // Writes over a blank row. `passage` is text of at most window() tokens, which may start with context.
  virtual void fill_from_text(const Passage& passage, uint64_t key, const Row& row) const = 0;
  // The same for prompts with their answers. What does not fit is cut off.
  virtual void fill_from_prompts(const Passage& passage, const Row& row) const = 0;
};

// Throws InputError if the tokenizer lacks a special token that the task needs.
std::unique_ptr<Objective> make_objective(const Config& config, const Tokenizer& tokenizer);

// Where the last answer of a passage lies, as [first, last). It is empty if there is none.
std::pair<int64_t, int64_t> last_answer(const Passage& passage);

}  // namespace quaver::data
