#pragma once

#include "layers/linear.h"

namespace quaver {

// The vocabulary is padded to a multiple of this inside the model.
constexpr int64_t kVocabMultiple = 128;

// The projection to the vocabulary and the loss. It takes a chunk of tokens through logits, loss and
// both gradients before the next, so the logits of a whole micro-batch never exist.
class Head {
 public:
  // `chunk` is the number of tokens at a time, or 0 to choose it from the vocabulary.
  Head(Builder& builder, LinearSpec spec, int64_t chunk);

  // Adds the loss of `targets` [N] to the step's state. While training, returns hidden's gradient.
  Tensor loss(const Step& step, const Tensor& hidden, const Tensor& targets) const;
  // [N, vocabulary]
  Tensor logits(const Step& step, const Tensor& hidden) const;

 private:
  void chunk_loss(const Step& step, const Tensor& hidden, const Tensor& targets, const Tensor& dhidden) const;

  int64_t vocab_;
  Linear projection_;
  int64_t chunk_;
};

}  // namespace quaver
