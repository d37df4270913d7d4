#pragma once

#include <optional>

#include "layers/norm.h"

namespace quaver {

struct TransformSpec {
  std::string dense;                     // the layer's name
  std::optional<Activation> activation;  // absent is tanh
  std::string norm;                      // empty if there is none
  bool bias = true;
};

// A square dense layer, an activation and perhaps a norm, before a head's projection.
class HeadTransform {
 public:
  struct Saved {
    Operand x;
    Tensor inner;  // the activation's input, or tanh's result
    Norm::Saved norm;
  };

  HeadTransform(Builder& builder, const LayerSpec& layer, const TransformSpec& spec);

  Tensor forward(const Step& step, const Tensor& x, Saved& saved) const;
  Tensor backward(const Step& step, Tensor dy, Saved saved) const;

 private:
  Linear dense_;
  std::optional<Activation> activation_;
  std::optional<Norm> norm_;
};

}  // namespace quaver
