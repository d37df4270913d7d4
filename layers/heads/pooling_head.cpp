#include "layers/heads/pooling_head.h"

#include <fmt/format.h>

#include <utility>

#include "layers/heads/picked_rows.h"

namespace quaver {
namespace {

Tensor pool(const Step& step, const Tensor& hidden, const HeadInputs& inputs) {
  if (!inputs.spans) return inputs.predicted_rows ? pick_rows(step, hidden, inputs.predicted_rows) : hidden;
  Tensor means = step.new_tensor(inputs.spans.rows, hidden.cols);
  step.run(MeanRows{hidden, {inputs.predicted_rows, inputs.spans}, means});
  return means;
}

Tensor pool_grad(const Step& step, const Tensor& dpooled, const HeadInputs& inputs, int64_t tokens) {
  if (!inputs.spans)
    return inputs.predicted_rows ? pick_rows_grad(step, dpooled, inputs.predicted_rows, tokens) : dpooled;
  Tensor dhidden = step.device.zeros(step.dtype, tokens, dpooled.cols);
  step.run(MeanRowsGrad{dpooled, {inputs.predicted_rows, inputs.spans}, dhidden});
  return dhidden;
}

}  // namespace

PoolingHead::PoolingHead(Builder& builder, const LayerSpec& layer,
                         const std::optional<TransformSpec>& transform, const LinearSpec& projection,
                         int64_t chunk)
    : transform_(transform ? std::make_optional<HeadTransform>(builder, layer, *transform) : std::nullopt),
      projection_(builder, projection, chunk) {}

Tensor PoolingHead::features(const Step& step, Tensor hidden, const HeadInputs& inputs,
                             HeadTransform::Saved& saved) const {
  hidden = pool(step, hidden, inputs);
  return transform_ ? transform_->forward(step, hidden, saved) : hidden;
}

Tensor PoolingHead::loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const {
  const int64_t tokens = hidden.rows;
  HeadTransform::Saved saved;
  Tensor y = features(step, std::exchange(hidden, {}), inputs, saved);
  Tensor grad = projection_.loss(step, std::exchange(y, {}), {inputs.targets});
  if (!step.training()) return {};
  if (const Peers* peers = projection_.peers()) {
    step.device.note_slow_path({fmt::format("sum {}x{}", grad.rows, grad.cols), "whole_sum",
                                "every rank computes the head's transform"});
    peers->sum(grad);
  }
  if (transform_) grad = transform_->backward(step, std::exchange(grad, {}), std::move(saved));
  return pool_grad(step, grad, inputs, tokens);
}

Tensor PoolingHead::logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                           int64_t count) const {
  HeadTransform::Saved saved;
  return projection_.logits(step, features(step, std::exchange(hidden, {}), inputs, saved), {}, first, count);
}

}  // namespace quaver
