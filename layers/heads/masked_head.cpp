#include "layers/heads/masked_head.h"

#include <utility>

#include "layers/heads/picked_rows.h"

namespace quaver {

MaskedHead::MaskedHead(Builder& builder, const LayerSpec& spec, const LinearSpec& projection, int64_t chunk)
    : dense_(builder, plain_linear("head.transform.dense", spec.hidden, spec.hidden,
                                   spec.matrix_std(spec.hidden), spec.mlp_bias)),
      activation_(spec.activation),
      norm_(builder, norm_spec("head.transform.norm", spec)),
      tokens_(builder, projection, chunk) {}

Tensor MaskedHead::loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const {
  const int64_t tokens = hidden.rows;
  Saved saved;
  Tensor y = transform(step, std::exchange(hidden, {}), inputs.predicted_rows, saved);
  const Tensor dy = tokens_.loss(step, std::exchange(y, {}), {inputs.targets});
  return step.training() ? backward(step, dy, inputs.predicted_rows, tokens, std::move(saved)) : Tensor{};
}

Tensor MaskedHead::logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                          int64_t count) const {
  Saved saved;
  const Tensor y = transform(step, std::exchange(hidden, {}), inputs.predicted_rows, saved);
  return tokens_.logits(step, y, inputs, first, count);
}

Tensor MaskedHead::transform(const Step& step, Tensor hidden, const Tensor& rows, Saved& saved) const {
  const auto like_output = [&] { return step.new_tensor(rows.rows, hidden.cols); };
  const Tensor picked = pick_rows(step, hidden, rows);
  saved.picked = dense_.input_from(step, picked);
  saved.pre = dense_.forward_without_bias(step, saved.picked);
  const Tensor activated = like_output();
  step.run(Activate{.x = saved.pre, .bias = dense_.bias(), .y = {.wide = activated}, .kind = activation_});
  Tensor y = like_output();
  norm_.forward(step, {.stream = activated}, false, {.wide = y}, saved.norm);
  return y;
}

Tensor MaskedHead::backward(const Step& step, const Tensor& dy, const Tensor& rows, int64_t tokens,
                            Saved saved) const {
  Operand dpre = dense_.new_output_grad(step, dy.rows);
  step.run(ActivateGrad{.dy = Norm::backward(step, dy, {}, saved.norm).stream,
                        .x = saved.pre,
                        .bias = dense_.bias(),
                        .dx = dpre.target(),
                        .kind = activation_});
  const Tensor dpicked = dense_.backward(step, std::move(dpre), std::move(saved.picked));
  return pick_rows_grad(step, dpicked, rows, tokens);
}

}  // namespace quaver
