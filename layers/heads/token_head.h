#pragma once

#include "layers/heads/head.h"
#include "layers/linear.h"

namespace quaver {

// The vocabulary is padded to a multiple of this inside the model.
constexpr int64_t kVocabMultiple = 128;

// The projection to the vocabulary and the loss. It takes a chunk of tokens through logits, loss and
// both gradients before the next, so the logits of a whole micro-batch never exist. If it is split, each
// rank has the logits of its own piece of the vocabulary.
class TokenHead final : public Head {
 public:
  // `chunk` is the number of tokens at a time, or 0 to choose it from the vocabulary.
  TokenHead(Builder& builder, LinearSpec spec, int64_t chunk);

  Tensor loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const override;
  bool returns_term() const override { return peers() != nullptr; }
  Tensor logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                int64_t count) const override;
  // [N, 2] FP32, as CrossEntropy gives them. It changes neither the step's state nor any gradient.
  Tensor losses(const Step& step, const Tensor& hidden, const Tensor& targets) const;
  // Those that hold the rest of the vocabulary, if any.
  const Peers* peers() const { return projection_.weight().placement.split.peers(); }

 private:
  // Projects x, and runs the loss, which is given as for the whole vocabulary.
  void score(const Step& step, Operand& x, const Then<CrossEntropy>& next) const;
  // For a tied weight with no bias.
  Tensor sampled_loss(Step step, Tensor hidden, const HeadInputs& inputs) const;
  void chunk_loss(const Step& step, const Tensor& hidden, const HeadInputs& inputs, const Tensor& dhidden,
                  bool more) const;

  int64_t vocab_;
  Linear projection_;
  int64_t chunk_;
};

}  // namespace quaver
