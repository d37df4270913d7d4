#pragma once

#include "layers/heads/token_head.h"

namespace quaver {

// Direct preference optimisation over a decoder's own head. A token's gradient depends on the sums over both
// answers of its pair, so the projection runs twice: for those, and then with the backward pass.
class PreferenceHead final : public Head {
 public:
  PreferenceHead(Builder& builder, const LinearSpec& projection, int64_t chunk, float beta)
      : tokens_(builder, projection, chunk), beta_(beta) {}

  Tensor loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const override;
  bool returns_term() const override { return tokens_.returns_term(); }
  // Its scores are TokenHead::losses.
  Tensor logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                int64_t count) const override;

 private:
  TokenHead tokens_;
  float beta_;
};

}  // namespace quaver
