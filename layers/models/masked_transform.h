#pragma once

#include "layers/norm.h"

namespace quaver {

// What stands between BERT's last layer and its head: it picks the masked rows, then applies a dense
// layer, the activation and a norm.
class MaskedTransform {
 public:
  struct Saved {
    Operand picked;
    Tensor pre;
    Norm::Saved norm;
  };

  MaskedTransform(Builder& builder, const std::string& name, const LayerSpec& spec);

  Tensor forward(const Step& step, const Tensor& hidden, const Tensor& rows, Saved& saved) const;
  // The gradient of all `tokens` rows of hidden.
  Tensor backward(const Step& step, const Tensor& dy, const Tensor& rows, int64_t tokens, Saved saved) const;

 private:
  Linear dense_;
  Activation activation_;
  Norm norm_;
};

}  // namespace quaver
