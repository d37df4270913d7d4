#include "layers/models/masked_transform.h"

namespace quaver {

MaskedTransform::MaskedTransform(Builder& builder, const std::string& name, const LayerSpec& spec)
    : dense_(builder, plain_linear(name + ".dense", spec.hidden, spec.hidden, spec.init_std, spec.mlp_bias)),
      activation_(spec.activation),
      norm_(builder, norm_spec(name + ".norm", spec)) {}

Tensor MaskedTransform::forward(const Step& step, const Tensor& hidden, const Tensor& rows,
                                Saved& saved) const {
  const auto like_output = [&] { return step.new_tensor(rows.rows, hidden.cols); };
  const Tensor picked = like_output();
  step.run(Embed{{Lookup{hidden, rows}}, picked});
  saved.picked = dense_.input_from(step, picked);
  saved.pre = dense_.forward_without_bias(step, saved.picked);
  const Tensor activated = like_output();
  step.run(Activate{.x = saved.pre, .bias = dense_.bias(), .y = {.wide = activated}, .kind = activation_});
  Tensor y = like_output();
  norm_.forward(step, {.stream = activated}, false, {.wide = y}, saved.norm);
  return y;
}

Tensor MaskedTransform::backward(const Step& step, const Tensor& dy, const Tensor& rows, int64_t tokens,
                                 Saved saved) const {
  Operand dpre = dense_.new_output_grad(step, dy.rows);
  step.run(ActivateGrad{.dy = Norm::backward(step, dy, {}, saved.norm).stream,
                        .x = saved.pre,
                        .bias = dense_.bias(),
                        .dx = dpre.target(),
                        .kind = activation_});
  const Tensor dpicked = dense_.backward(step, std::move(dpre), std::move(saved.picked));
  const Tensor scattered = step.device.zeros(DType::f32, tokens, dy.cols);
  step.run(EmbedGrad{dpicked, {scattered, rows}});
  Tensor dhidden = step.new_tensor(tokens, dy.cols);
  step.run(Cast{scattered, {.wide = dhidden}});
  return dhidden;
}

}  // namespace quaver
