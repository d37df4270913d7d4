#include "layers/transformer_layer.h"

#include <cmath>

namespace quaver {

float output_std(const LayerSpec& spec, int64_t stack_depth) {
  return spec.scaled_output_init ? spec.init_std / std::sqrt(2 * static_cast<float>(stack_depth))
                                 : spec.init_std;
}

TransformerLayer::TransformerLayer(Builder& builder, const std::string& name, const LayerSpec& spec,
                                   LayerType type, int64_t stack_depth)
    : self_(builder, name + ".attention", spec, AttentionKind::self, output_std(spec, stack_depth)),
      cross_(type == LayerType::decoder
                 ? std::optional(AttentionBlock(builder, name + ".cross_attention", spec,
                                                AttentionKind::cross, output_std(spec, stack_depth)))
                 : std::nullopt),
      mlp_(builder, name + ".mlp", spec, output_std(spec, stack_depth)) {
  if (spec.output_norm) output_norm_.emplace(builder, norm_spec(name + ".output_norm", spec));
}

Residual TransformerLayer::forward(const Step& step, Residual in, const LayerContext& context,
                                   Saved& saved) const {
  in = self_.forward(step, std::move(in), context.self, saved.self);
  if (cross_) in = cross_->forward(step, std::move(in), context.cross, saved.cross);
  in = mlp_.forward(step, std::move(in), saved.mlp);
  if (output_norm_) in.closing_norm = &*output_norm_;
  return in;
}

ResidualGrad TransformerLayer::backward(const Step& step, ResidualGrad grad, const LayerContext& context,
                                        Saved saved) const {
  grad = mlp_.backward(step, std::move(grad), std::move(saved.mlp));
  if (cross_) grad = cross_->backward(step, std::move(grad), context.cross, std::move(saved.cross));
  return self_.backward(step, std::move(grad), context.self, std::move(saved.self));
}

}  // namespace quaver
