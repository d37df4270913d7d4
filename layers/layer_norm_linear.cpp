#include "layers/layer_norm_linear.h"

#include <utility>

namespace quaver {

LayerNormLinear::LayerNormLinear(Builder& builder, const NormSpec& norm, const LinearSpec& linear,
                                 bool residual_post_norm)
    : norm_(builder, norm), linear_(builder, linear), residual_post_norm_(residual_post_norm) {}

Tensor LayerNormLinear::normalize(const Step& step, const Residual& in, Saved& saved) const {
  const bool residual_is_y = residual_post_norm_ || in.closing_norm != nullptr;
  OperandRows x = linear_.new_input_rows(step, in.tokens(), residual_is_y, linear_.forward_forms());
  norm_.forward(step, in, residual_is_y, x.target(), saved.norm);
  Tensor stream = residual_is_y ? x.wide() : saved.norm.sum;
  saved.x = x.gather(step.device);
  return stream;
}

void LayerNormLinear::release(const Step& step, Saved& saved) {
  if (!step.stream.share) return;
  saved.x.keep({});
  saved.released = true;
}

Operand LayerNormLinear::repeat(const Step& step, const Norm::Saved& saved, Forms forms) const {
  // The wide form is not needed again, but the FP8 forms were cast from its rounded values.
  OperandRows x = linear_.new_input_rows(step, saved.sum.rows, saved.residual_is_y, forms);
  Norm::repeat(step, x.target(), saved);
  return x.gather(step.device);
}

void LayerNormLinear::renormalize(const Step& step, Saved& saved) const {
  saved.x = repeat(step, saved.norm, linear_.forward_forms() | linear_.backward_forms());
}

ResidualGrad LayerNormLinear::backward(const Step& step, Operand dy, const Tensor& dresidual,
                                       Saved saved) const {
  if (const Forms forms = linear_.backward_forms(); saved.released && (forms.wide || forms.fp8())) {
    const Operand released = std::exchange(saved.x, repeat(step, saved.norm, forms));
    saved.x.carry(released.carried());
  }
  const Tensor dx = linear_.backward(step, std::move(dy), std::move(saved.x));
  return Norm::backward(step, dx, dresidual, saved.norm);
}

}  // namespace quaver
