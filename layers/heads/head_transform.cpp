#include "layers/heads/head_transform.h"

#include <utility>

namespace quaver {

HeadTransform::HeadTransform(Builder& builder, const LayerSpec& layer, const TransformSpec& spec)
    : dense_(builder,
             plain_linear(spec.dense, layer.hidden, layer.hidden, layer.matrix_std(layer.hidden), spec.bias)),
      activation_(spec.activation) {
  if (spec.norm.empty()) return;
  NormSpec norm = norm_spec(spec.norm, layer);
  norm.partial_gradient = false;  // every rank has all of a head's rows
  norm_.emplace(builder, norm);
}

Tensor HeadTransform::forward(const Step& step, const Tensor& x, Saved& saved) const {
  saved.x = dense_.input_from(step, x);
  saved.inner = activation_ ? dense_.forward_without_bias(step, saved.x) : dense_.forward(step, saved.x);
  Tensor activated = step.new_tensor(x.rows, x.cols);
  if (activation_) {
    step.run(
        Activate{.x = saved.inner, .bias = dense_.bias(), .y = {.wide = activated}, .kind = *activation_});
  } else {
    step.run(Tanh{std::exchange(saved.inner, activated), activated});
  }
  if (!norm_) return activated;
  Tensor y = step.new_tensor(x.rows, x.cols);
  norm_->forward(step, {.stream = activated}, false, {.wide = y}, saved.norm);
  return y;
}

Tensor HeadTransform::backward(const Step& step, Tensor dy, Saved saved) const {
  if (norm_) dy = Norm::backward(step, dy, {}, saved.norm).stream;
  Operand dinner;
  if (activation_) {
    dinner = dense_.new_output_grad(step, dy.rows);
    step.run(ActivateGrad{
        .dy = dy, .x = saved.inner, .bias = dense_.bias(), .dx = dinner.target(), .kind = *activation_});
  } else {
    const Tensor values = step.new_tensor(dy.rows, dy.cols);
    step.run(TanhGrad{dy, saved.inner, values});
    dinner = dense_.output_grad_from(step, values);
  }
  dy = {};
  return dense_.backward(step, std::move(dinner), std::move(saved.x));
}

}  // namespace quaver
