#include "layers/norm.h"

namespace quaver {

NormSpec norm_spec(const std::string& name, const LayerSpec& layer, bool present) {
  return {.name = name,
          .width = layer.hidden,
          .kind = present ? layer.norm : NormKind::none,
          .eps = layer.norm_eps,
          .bias = layer.norm_bias,
          .offset = layer.norm_offset,
          .partial_gradient = true};
}

Parameter& declare_norm_weight(Builder& builder, const NormSpec& spec) {
  const std::string name = spec.name + ".weight";
  return builder.declare({.name = name,
                          .parts = {{.name = name, .size = spec.width, .mean = spec.offset ? 0.0F : 1.0F}},
                          .role = Role::vector,
                          .partial_gradient = spec.partial_gradient});
}

Norm::Norm(Builder& builder, const NormSpec& spec)
    : spec_(spec), output_dropout_{.rate = spec.output_dropout, .site = builder.new_dropout_site()} {
  if (spec.kind == NormKind::none) return;
  gamma_ = &declare_norm_weight(builder, spec);
  const std::string bias = spec.name + ".bias";
  if (spec.bias) {
    beta_ = &builder.declare({.name = bias,
                              .parts = {{bias, spec.width}},
                              .role = Role::vector,
                              .partial_gradient = spec.partial_gradient});
  }
}

NormSettings Norm::settings(const Step& step, const Saved& saved) const {
  return {.kind = spec_.kind,
          .eps = spec_.eps,
          .gamma = values_of(gamma_),
          .branch_dropout = saved.branch_dropout,
          .output_dropout = output_dropout_.on_stream(step),
          .output_scale = spec_.output_scale,
          .gamma_offset = spec_.offset && gamma_ != nullptr ? 1.0F : 0.0F};
}

void Norm::forward(const Step& step, const Residual& in, bool residual_is_y, const CastOut& y,
                   Saved& saved) const {
  const Norm& norm = in.closing_norm != nullptr ? *in.closing_norm : *this;
  saved = {.norm = &norm,
           .sum = in.branch ? step.new_tensor(in.tokens(), spec_.width) : in.stream,
           .stats = step.device.allocate(DType::f32, in.tokens(), 2),
           .had_branch = static_cast<bool>(in.branch),
           .source = in.source,
           .branch_dropout = in.dropout,
           .residual_is_y = residual_is_y};
  step.run(AddNorm{.norm = norm.settings(step, saved),
                   .stream = in.stream,
                   .branch = in.branch,
                   .bias = in.source != nullptr ? in.source->bias() : Tensor{},
                   .beta = values_of(norm.beta_),
                   .sum = in.branch ? saved.sum : Tensor{},
                   .stats = saved.stats,
                   .y = y});
}

void Norm::repeat(const Step& step, const CastOut& y, const Saved& saved) {
  step.run(AddNorm{.norm = saved.norm->settings(step, saved),
                   .stream = saved.sum,
                   .beta = values_of(saved.norm->beta_),
                   .stats = saved.stats,
                   .y = y});
}

ResidualGrad Norm::backward(const Step& step, const Tensor& dy, const Tensor& dresidual, const Saved& saved) {
  ResidualGrad grad{.stream = step.new_tensor(dy.rows, dy.cols)};
  OperandRows branch;
  if (saved.source != nullptr) {
    branch = saved.source->new_output_grad_rows(step, dy.rows);
  } else if (saved.had_branch) {
    branch = OperandRows(Operand::empty(step.device, step.dtype, dy.rows, dy.cols, {.wide = true}, {}));
  }
  if (!saved.branch_dropout.active()) branch.offer_wide(grad.stream);
  step.run(AddNormGrad{.norm = saved.norm->settings(step, saved),
                       .dy = dy,
                       .dresidual = dresidual,
                       .residual_is_y = saved.residual_is_y,
                       .sum = saved.sum,
                       .stats = saved.stats,
                       .dsum = grad.stream,
                       .dbranch = branch.target(),
                       .dgamma = grad_of(saved.norm->gamma_),
                       .dbeta = grad_of(saved.norm->beta_)});
  grad.branch = branch.gather(step.device);
  return grad;
}

}  // namespace quaver
