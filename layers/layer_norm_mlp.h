#pragma once

#include "layers/layer_norm_linear.h"

namespace quaver {

// norm, up (with gate, as one GEMM), activation, down. `output_std` initialises down.
class LayerNormMLP {
 public:
  struct Saved {
    LayerNormLinear::Saved up;
    Tensor pre;  // [N, F], or [N, 2F] if gated, without the bias
    Operand hidden;
  };

  LayerNormMLP(Builder& builder, const std::string& name, const LayerSpec& spec, float output_std);

  Residual forward(const Step& step, Residual in, Saved& saved) const;
  ResidualGrad backward(const Step& step, ResidualGrad grad, Saved saved) const;

 private:
  // From the norm's output to down's input.
  void expand(const Step& step, Saved& saved) const;

  LayerNormLinear up_;
  Linear down_;
  Activation activation_;
  bool gated_;
  DropoutSite activation_dropout_;
  DropoutSite branch_dropout_;
};

}  // namespace quaver
