#pragma once

#include "layers/heads/token_head.h"
#include "layers/norm.h"

namespace quaver {

// Predicts hidden tokens: it picks their rows, and puts a dense layer, the activation and a norm before the
// projection to the vocabulary.
class MaskedHead final : public Head {
 public:
  // `projection` and `chunk` are TokenHead's.
  MaskedHead(Builder& builder, const LayerSpec& spec, const LinearSpec& projection, int64_t chunk);

  Tensor loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const override;
  Tensor logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                int64_t count) const override;

 private:
  struct Saved {
    Operand picked;
    Tensor pre;
    Norm::Saved norm;
  };

  Tensor transform(const Step& step, Tensor hidden, const Tensor& rows, Saved& saved) const;
  // The gradient of all `tokens` rows of hidden.
  Tensor backward(const Step& step, const Tensor& dy, const Tensor& rows, int64_t tokens, Saved saved) const;

  Linear dense_;
  Activation activation_;
  Norm norm_;
  TokenHead tokens_;
};

}  // namespace quaver
