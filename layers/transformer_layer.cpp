#include "layers/transformer_layer.h"

#include <cmath>
#include <utility>

namespace quaver {
namespace {

// Replaces the pending branch by its norm, if there is one. The branch's dropout stays pending.
void normalize_branch(const Step& step, const std::optional<Norm>& norm, Residual& in, Norm::Saved& saved) {
  if (!norm) return;
  const Residual branch{.branch = in.branch, .source = std::exchange(in.source, nullptr)};
  in.branch = step.new_tensor(branch.branch.rows, branch.branch.cols);
  norm->forward(step, branch, false, {.wide = in.branch}, saved);
}

void normalize_branch_grad(const Step& step, ResidualGrad& grad, const Norm::Saved& saved) {
  if (saved.norm != nullptr) grad.branch = Norm::backward(step, grad.branch.wide(), {}, saved).branch;
}

}  // namespace

float output_std(const LayerSpec& spec, int64_t inputs, int64_t stack_depth) {
  if (spec.zero_outputs) return 0;
  const float deviation = spec.matrix_std(inputs);
  return spec.scaled_output_init ? deviation / std::sqrt(2 * static_cast<float>(stack_depth)) : deviation;
}

TransformerLayer::TransformerLayer(Builder& builder, const std::string& name, const LayerSpec& spec,
                                   LayerType type, int64_t stack_depth)
    : self_(builder, name + ".attention", spec, AttentionKind::self,
            output_std(spec, spec.heads * spec.head_dim, stack_depth)),
      cross_(type == LayerType::decoder ? std::optional(AttentionBlock(
                                              builder, name + ".cross_attention", spec, AttentionKind::cross,
                                              output_std(spec, spec.heads * spec.head_dim, stack_depth)))
                                        : std::nullopt),
      mlp_(builder, name + ".mlp", spec, output_std(spec, spec.ffn, stack_depth)) {
  if (spec.output_norm) output_norm_.emplace(builder, norm_spec(name + ".output_norm", spec));
  if (spec.branch_norm) {
    self_branch_norm_.emplace(builder, norm_spec(name + ".attention.branch_norm", spec));
    mlp_branch_norm_.emplace(builder, norm_spec(name + ".mlp.branch_norm", spec));
  }
  if (spec.parallel_branches) join_.emplace(builder, norm_spec(name + ".join", spec, false));
}

Residual TransformerLayer::forward(const Step& step, Residual in, const LayerContext& context,
                                   Saved& saved) const {
  in = self_.forward(step, std::move(in), context.self, saved.self);
  normalize_branch(step, self_branch_norm_, in, saved.self_branch);
  if (cross_) in = cross_->forward(step, std::move(in), context.cross, saved.cross);
  if (join_) {
    const Tensor joined = step.new_tensor(in.stream.rows, in.stream.cols);
    join_->forward(step, in, false, {.wide = joined}, saved.join);
    saved.join.sum = joined;  // the same values, so one of the two will do
    in = mlp_.forward(step, {.stream = in.stream}, saved.mlp);
    in.stream = joined;
  } else {
    in = mlp_.forward(step, std::move(in), saved.mlp);
  }
  normalize_branch(step, mlp_branch_norm_, in, saved.mlp_branch);
  if (output_norm_) in.closing_norm = &*output_norm_;
  return in;
}

ResidualGrad TransformerLayer::backward(const Step& step, ResidualGrad grad, const LayerContext& context,
                                        Saved saved) const {
  normalize_branch_grad(step, grad, std::exchange(saved.mlp_branch, {}));
  const Tensor djoined = join_ ? grad.stream : Tensor{};
  grad = mlp_.backward(step, std::move(grad), std::move(saved.mlp));
  if (join_) grad.branch = Norm::backward(step, djoined, {}, std::exchange(saved.join, {})).branch;
  if (cross_) grad = cross_->backward(step, std::move(grad), context.cross, std::move(saved.cross));
  normalize_branch_grad(step, grad, std::exchange(saved.self_branch, {}));
  return self_.backward(step, std::move(grad), context.self, std::move(saved.self));
}

}  // namespace quaver
