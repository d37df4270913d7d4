#include "layers/attention_block.h"

#include <cmath>
#include <utility>

namespace quaver {
namespace {

// A projection whose outputs are named by `letters`: "qkv", "q" or "kv".
LinearSpec projection_spec(const std::string& name, const LayerSpec& spec, const std::string& letters) {
  LinearSpec linear{.name = name + "." + letters,
                    .inputs = spec.hidden,
                    .bias = spec.qkv_bias,
                    .saved_whole = spec.fuse_qkv_params,
                    .split = Axis::outputs};
  for (const char letter : letters) {
    const bool query = letter == 'q';
    // Where scores are not divided by sqrt(d), the queries start that much smaller instead.
    const float shrink = query && !spec.scale_attention ? std::sqrt(static_cast<float>(spec.head_dim)) : 1;
    linear.outputs.push_back({name + "." + letter, (query ? spec.heads : spec.kv_heads) * spec.head_dim,
                              spec.matrix_std(spec.hidden) / shrink});
  }
  return linear;
}

NormSpec entry_norm_spec(const std::string& name, const LayerSpec& spec, AttentionKind kind) {
  return norm_spec(name + ".norm", spec,
                   kind == AttentionKind::cross || (spec.attention_input_norm && !spec.output_norm));
}

std::optional<Linear> memory_projection(Builder& builder, const std::string& name, const LayerSpec& spec,
                                        AttentionKind kind) {
  if (kind == AttentionKind::self) return std::nullopt;
  return Linear(builder, projection_spec(name, spec, "kv"));
}

// The gradient of a projection's output: attention writes its wide values, and a cast the other forms.
class ProjectionGrad {
 public:
  ProjectionGrad(const Step& step, const Linear& projection, int64_t tokens)
      : operand_(projection.new_output_grad(step, tokens)), cast_{.y = operand_.target()} {
    cast_.x = cast_.y.wide ? std::exchange(cast_.y.wide, {}) : step.new_tensor(tokens, projection.outputs());
  }

  const Tensor& values() const { return cast_.x; }
  // Whether only the cast reads the values, so that the op before it may take it over.
  bool fusable() const { return !operand_.wide(); }
  Cast take_cast() { return std::exchange(cast_, {}); }

  Operand finish(const Step& step) {
    if (const Cast cast = take_cast(); cast.y) step.run(cast);
    return std::move(operand_);
  }

 private:
  Operand operand_;
  Cast cast_;
};

}  // namespace

AttentionBlock::AttentionBlock(Builder& builder, const std::string& name, const LayerSpec& spec,
                               AttentionKind kind, float output_std)
    : spec_(spec),
      heads_(builder.own_heads(spec.heads, spec.kv_heads)),
      input_(builder, entry_norm_spec(name, spec, kind),
             projection_spec(name, spec, kind == AttentionKind::self ? "qkv" : "q"), spec.residual_post_norm),
      qk_norm_(spec.qk_norm && kind == AttentionKind::self
                   ? std::make_optional<QueryKeyNorm>(builder, name, spec, heads_)
                   : std::nullopt),
      memory_(memory_projection(builder, name, spec, kind)),
      out_(builder, plain_linear(name + ".out", spec.heads * spec.head_dim, spec.hidden, output_std,
                                 spec.out_bias, Axis::inputs)),
      attention_dropout_{.rate = spec.attention_dropout, .site = builder.new_dropout_site()},
      branch_dropout_{spec.dropout, kind == AttentionKind::self ? spec.drop_path : 0,
                      builder.new_dropout_site()} {}

AttentionBlock::Qkv AttentionBlock::split(const Tensor& projected, const Tensor& projected_memory) const {
  const int64_t q_width = heads_.queries * spec_.head_dim;
  const int64_t kv_width = heads_.keys * spec_.head_dim;
  const Tensor kv = projected_memory ? projected_memory : projected.col_range(q_width, 2 * kv_width);
  return {projected.col_range(0, q_width), kv.col_range(0, kv_width), kv.col_range(kv_width, kv_width)};
}

AttentionInputs AttentionBlock::inputs(const Step& step, const AttentionContext& context,
                                       const Saved& saved) const {
  auto [q, k, v] = split(saved.projected, saved.projected_memory);
  if (saved.normalized) {
    q = saved.normalized.col_range(0, q.cols);
    k = saved.normalized.col_range(q.cols, k.cols);
  }
  const Sequences& queries = step.sequences;
  const Sequences& keys = memory_ ? context.memory_sequences : queries;
  // Each sample has a row of probabilities for each head and query.
  Dropout dropout = attention_dropout_.in(step);
  dropout.rows_per_sample = heads_.queries * queries.length;
  dropout.first_row = heads_.first * queries.length;
  dropout.samples = dropout.positions = {};
  const int64_t width = spec_.score_width > 0 ? spec_.score_width : spec_.head_dim;
  return {.q = q,
          .k = k,
          .v = v,
          .batch = queries.samples,
          .heads = heads_.queries,
          .scale = spec_.scale_attention ? 1 / std::sqrt(static_cast<float>(width)) : 1,
          .causal = context.causal,
          .key_lengths = keys.lengths,
          .segments = memory_ || queries.flat() ? Tensor{} : queries.segments,
          .hidden_keys = context.hidden_keys,
          .bias = context.bias,
          .dropout = dropout,
          .window = context.window,
          .packing = queries.packing(keys)};
}

Tensor AttentionBlock::queries_and_keys(const Tensor& projected) const {
  return projected.col_range(0, (heads_.queries + heads_.keys) * spec_.head_dim);
}

Rotate AttentionBlock::rotation(const Step& step, const AttentionContext& context, const Tensor& projected,
                                bool inverse) const {
  return {.x = queries_and_keys(projected),
          .angles = context.angles,
          .positions = step.sequences.positions,
          .sequence = step.sequences.length,
          .inverse = inverse};
}

void AttentionBlock::attend(const Step& step, const AttentionContext& context, Saved& saved) const {
  const auto turning = [&](const Tensor& projected) { return rotation(step, context, projected, false); };
  saved.projected = context.angles && !qk_norm_
                        ? input_.linear().forward_and_turn(step, saved.input.x, turning)
                        : input_.linear().forward(step, saved.input.x);
  if (qk_norm_) {
    const Tensor x = queries_and_keys(saved.projected);
    saved.normalized = step.new_tensor(x.rows, x.cols);
    qk_norm_->forward(step, x, turning(saved.normalized), saved.norms);
    // A cache takes keys and values side by side.
    if (context.cache != nullptr) step.run(Cast{std::exchange(saved.normalized, {}), {.wide = x}});
  }
  if (context.memory) {
    saved.memory = memory_->input_from(step, context.memory);
    saved.projected_memory = memory_->forward(step.over(context.memory_sequences), saved.memory);
  }
  const int64_t q_width = heads_.queries * spec_.head_dim;
  if (context.cache != nullptr) {
    const Tensor fresh =
        memory_ ? saved.projected_memory : saved.projected.col_range(q_width, saved.projected.cols - q_width);
    saved.projected_memory = context.cache->remember(step, *this, fresh);
  }
  const int64_t tokens = saved.projected.rows;
  saved.out_operand = out_.new_input(step, tokens, true);
  saved.out = saved.out_operand.wide();
  const int64_t samples = step.sequences.samples;
  saved.stats = step.device.allocate(DType::f32, samples * heads_.queries, tokens / samples);
  step.run(Attention{inputs(step, context, saved), saved.out_operand.target(), saved.stats});
}

Residual AttentionBlock::forward(const Step& step, Residual in, const AttentionContext& context,
                                 Saved& saved) const {
  const Tensor stream = input_.normalize(step, std::exchange(in, {}), saved.input);
  attend(step, context, saved);
  LayerNormLinear::release(step, saved.input);
  Tensor branch = out_.forward_without_bias(step, saved.out_operand);
  if (step.recompute == Recompute::full) saved = {.input = {.norm = saved.input.norm}};
  return {stream, std::move(branch), &out_, branch_dropout_.on_stream(step)};
}

ResidualGrad AttentionBlock::backward(const Step& step, ResidualGrad grad, const AttentionContext& context,
                                      Saved saved) const {
  if (!saved.projected) {
    input_.renormalize(step, saved.input);
    attend(step, context, saved);
  }
  const Tensor dout = out_.backward(step, std::move(grad.branch), std::move(saved.out_operand));
  ProjectionGrad dprojected(step, input_.linear(), saved.projected.rows);
  std::optional<ProjectionGrad> dmemory;
  if (memory_) dmemory.emplace(step, *memory_, saved.projected_memory.rows);
  {
    const auto [dq, dk, dv] = split(dprojected.values(), dmemory ? dmemory->values() : Tensor{});
    const AttentionGrad attention{inputs(step, context, saved),
                                  saved.out,
                                  saved.stats,
                                  dout,
                                  dq,
                                  dk,
                                  dv,
                                  context.dbias,
                                  input_.linear().rounds_grad_to_fp8(),
                                  step.device.options().deterministic};
    ProjectionGrad& dkeys = dmemory ? *dmemory : dprojected;
    const Rotate back = context.angles ? rotation(step, context, dprojected.values(), true) : Rotate{};
    const Tensor unnormalized = qk_norm_ ? queries_and_keys(saved.projected) : Tensor{};
    if (dkeys.fusable() && (!qk_norm_ || qk_norm_->is_by_head())) {
      step.run(AttentionGradCast{attention, dkeys.take_cast(), back,
                                 qk_norm_ ? qk_norm_->by_head(unnormalized) : HeadNorm{}});
    } else {
      step.run(attention);
      if (qk_norm_) qk_norm_->backward(step, unnormalized, back, saved.norms);
      if (back.x && !qk_norm_) step.run(back);
    }
  }
  saved.projected = saved.projected_memory = saved.normalized = saved.out = {};
  saved.norms = {};

  if (dmemory) {
    memory_->backward(step.over(context.memory_sequences), dmemory->finish(step), std::move(saved.memory),
                      {.into = context.dmemory, .add = true});
  }
  return input_.backward(step, dprojected.finish(step), grad.stream, std::move(saved.input));
}

}  // namespace quaver
