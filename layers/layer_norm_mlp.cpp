#include "layers/layer_norm_mlp.h"

#include <utility>

namespace quaver {
namespace {

LinearSpec up_spec(const std::string& name, const LayerSpec& spec) {
  const float deviation = spec.matrix_std(spec.hidden);
  LinearSpec up = plain_linear(name + ".up", spec.hidden, spec.ffn, deviation, spec.mlp_bias, Axis::outputs);
  if (spec.gated) {
    up.name = name + ".gate_up";
    up.outputs.insert(up.outputs.begin(), {name + ".gate", spec.ffn, deviation});
  }
  return up;
}

}  // namespace

LayerNormMLP::LayerNormMLP(Builder& builder, const std::string& name, const LayerSpec& spec, float output_std)
    : up_(builder, norm_spec(name + ".norm", spec, spec.mlp_input_norm), up_spec(name, spec),
          spec.residual_post_norm),
      down_(builder,
            plain_linear(name + ".down", spec.ffn, spec.hidden, output_std, spec.mlp_bias, Axis::inputs)),
      activation_(spec.activation),
      gated_(spec.gated),
      activation_dropout_{.rate = spec.activation_dropout,
                          .site = builder.new_dropout_site(),
                          .first_col = down_.first_input()},
      branch_dropout_{spec.dropout, spec.drop_path, builder.new_dropout_site()} {}

void LayerNormMLP::expand(const Step& step, Saved& saved) const {
  saved.pre = up_.linear().forward(step, saved.up.x, [&] {
    saved.hidden = down_.new_input(step, saved.up.x.rows());
    return Activate{.y = saved.hidden.target(),
                    .kind = activation_,
                    .gated = gated_,
                    .dropout = activation_dropout_.in(step),
                    .then = saved.hidden.hand_over_block_cast()};
  });
}

Residual LayerNormMLP::forward(const Step& step, Residual in, Saved& saved) const {
  const Tensor stream = up_.normalize(step, std::exchange(in, {}), saved.up);
  expand(step, saved);
  LayerNormLinear::release(step, saved.up);
  Tensor branch = down_.forward_without_bias(step, saved.hidden);
  if (step.recompute != Recompute::none) saved = {.up = {.norm = saved.up.norm}};
  return {stream, std::move(branch), &down_, branch_dropout_.on_stream(step)};
}

ResidualGrad LayerNormMLP::backward(const Step& step, ResidualGrad grad, Saved saved) const {
  if (!saved.pre) {
    up_.renormalize(step, saved.up);
    expand(step, saved);
  }
  Operand dpre;
  down_.backward(step, std::move(grad.branch), std::move(saved.hidden), [&] {
    dpre = up_.linear().new_output_grad(step, saved.pre.rows);
    return ActivateGrad{.x = std::exchange(saved.pre, {}),
                        .bias = up_.linear().bias(),
                        .dx = dpre.target(),
                        .kind = activation_,
                        .gated = gated_,
                        .dropout = activation_dropout_.in(step),
                        .then = dpre.hand_over_block_cast()};
  });
  return up_.backward(step, std::move(dpre), grad.stream, std::move(saved.up));
}

}  // namespace quaver
