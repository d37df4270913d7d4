#include "layers/layer_norm_linear.h"

namespace quaver {

LayerNormLinear::LayerNormLinear(Builder& builder, const NormSpec& norm, const LinearSpec& linear,
                                 bool residual_post_norm)
    : norm_(builder, norm), linear_(builder, linear), residual_post_norm_(residual_post_norm) {}

Tensor LayerNormLinear::normalize(const Step& step, const Residual& in, Saved& saved) const {
  const bool residual_is_y = residual_post_norm_ || in.closing_norm != nullptr;
  saved.x = linear_.new_input(step, in.tokens(), residual_is_y);
  norm_.forward(step, in, residual_is_y, saved.x.target(), saved.norm);
  return residual_is_y ? saved.x.wide() : saved.norm.sum;
}

void LayerNormLinear::renormalize(const Step& step, Saved& saved) const {
  // The wide form is not needed again, but the FP8 forms were cast from its rounded values.
  saved.x = linear_.new_input(step, saved.norm.sum.rows, saved.norm.residual_is_y);
  Norm::repeat(step, saved.x.target(), saved.norm);
}

ResidualGrad LayerNormLinear::backward(const Step& step, Operand dy, const Tensor& dresidual,
                                       Saved saved) const {
  const Tensor dx = linear_.backward(step, std::move(dy), std::move(saved.x));
  return Norm::backward(step, dx, dresidual, saved.norm);
}

}  // namespace quaver
