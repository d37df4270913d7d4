#pragma once

#include "layers/heads/head_transform.h"
#include "layers/heads/token_head.h"

namespace quaver {

// Predicts hidden tokens or labels. For each target it takes a row, or the mean of several, and puts that
// through a transform if it has one, and then through the projection.
class PoolingHead final : public Head {
 public:
  // `projection` and `chunk` are TokenHead's.
  PoolingHead(Builder& builder, const LayerSpec& layer, const std::optional<TransformSpec>& transform,
              const LinearSpec& projection, int64_t chunk);

  Tensor loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const override;
  Tensor logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                int64_t count) const override;

 private:
  Tensor features(const Step& step, Tensor hidden, const HeadInputs& inputs,
                  HeadTransform::Saved& saved) const;

  std::optional<HeadTransform> transform_;
  TokenHead projection_;
};

}  // namespace quaver
