#include "layers/query_key_norm.h"

#include <fmt/format.h>

namespace quaver {

QueryKeyNorm::QueryKeyNorm(Builder& builder, const std::string& name, const LayerSpec& spec,
                           const OwnHeads& heads)
    : heads_(heads),
      head_dim_(spec.head_dim),
      spec_{
          .kind = NormKind::rms, .eps = spec.norm_eps, .offset = spec.norm_offset, .partial_gradient = true} {
  for (const int which : {0, 1}) {
    NormSpec norm = spec_;
    norm.name = name + (which == 0 ? ".q_norm" : ".k_norm");
    norm.width = spec.head_dim;
    if (spec.qk_norm_whole) {
      norm.width *= which == 0 ? spec.heads : spec.kv_heads;
      whole_[which].emplace(builder, norm);
    } else {
      weights_[which] = &declare_norm_weight(builder, norm);
    }
  }
}

HeadNorm QueryKeyNorm::by_head(const Tensor& x) const {
  return {.x = x,
          .q_gamma = values_of(weights_[0]),
          .k_gamma = values_of(weights_[1]),
          .query_heads = heads_.queries,
          .eps = spec_.eps,
          .gamma_offset = spec_.offset ? 1.0F : 0.0F,
          .dq_gamma = grad_of(weights_[0]),
          .dk_gamma = grad_of(weights_[1])};
}

Tensor QueryKeyNorm::own_columns(const Tensor& x, int which) const {
  const int64_t queries = heads_.queries * head_dim_;
  return which == 0 ? x.col_range(0, queries) : x.col_range(queries, x.cols - queries);
}

Tensor QueryKeyNorm::widened(const Step& step, const Tensor& own) const {
  if (heads_.others == nullptr) return own;
  Tensor all = step.device.zeros(step.dtype, own.rows, own.cols * heads_.others->count());
  step.run(Cast{own, {.wide = own_share(all)}});
  return all;
}

Tensor QueryKeyNorm::own_share(const Tensor& all) const {
  if (heads_.others == nullptr) return all;
  const int64_t width = all.cols / heads_.others->count();
  return all.col_range(heads_.others->index() * width, width);
}

// A norm over all heads needs those of the other copies, so each copy gathers them and normalises them all.
void QueryKeyNorm::forward(const Step& step, const Tensor& x, const Rotate& rotate, Saved& saved) const {
  if (is_by_head()) return step.run(NormRotate{by_head(x), rotate});
  const bool is_shared = heads_.others != nullptr;
  for (const int which : {0, 1}) {
    const Tensor all = widened(step, own_columns(x, which));
    if (is_shared) {
      step.device.note_slow_path({fmt::format("sum {}x{}", all.rows, all.cols), "whole_sum",
                                  "the norm of queries and keys spans the heads of all ranks"});
      heads_.others->sum(all);
    }
    const Tensor y = is_shared ? step.new_tensor(all.rows, all.cols) : own_columns(rotate.x, which);
    whole_[which]->forward(step, {.stream = all}, false, {.wide = y}, saved[which]);
    if (is_shared) step.run(Cast{own_share(y), {.wide = own_columns(rotate.x, which)}});
  }
  step.run(rotate);
}

void QueryKeyNorm::backward(const Step& step, const Tensor& x, const Rotate& back, const Saved& saved) const {
  if (is_by_head()) return step.run(NormRotateGrad{by_head(x), back});
  step.run(back);
  for (const int which : {0, 1}) {
    const Tensor dy = own_columns(back.x, which);
    const Tensor dx = Norm::backward(step, widened(step, dy), {}, saved[which]).stream;
    if (heads_.others != nullptr) heads_.others->sum(dx);
    step.run(Cast{own_share(dx), {.wide = dy}});
  }
}

}  // namespace quaver
