#pragma once

#include "layers/norm.h"

namespace quaver {

// A norm that writes a linear layer's input directly, in FP8 if the layer wants that.
// Where peers share the stream, it writes this rank's rows, and gathers the others. The backward pass then
// does both again, so that no rank keeps all rows of anything as wide as the stream.
class LayerNormLinear {
 public:
  struct Saved {
    Norm::Saved norm;
    Operand x;
    bool released = false;  // x is left with only what it carries
  };

  // With `residual_post_norm`, the residual goes on from the norm's output instead of its input.
  LayerNormLinear(Builder& builder, const NormSpec& norm, const LinearSpec& linear, bool residual_post_norm);

  // Fills saved.x for `linear()` to read, and returns the residual stream that goes on.
  Tensor normalize(const Step& step, const Residual& in, Saved& saved) const;
  // Call it once the forward pass has read saved.x.
  static void release(const Step& step, Saved& saved);
  // Fills saved.x again, after it was dropped to save memory.
  void renormalize(const Step& step, Saved& saved) const;
  // `dy` is the gradient of the linear layer's output, and `dresidual` that of the stream.
  ResidualGrad backward(const Step& step, Operand dy, const Tensor& dresidual, Saved saved) const;

  const Linear& linear() const { return linear_; }

 private:
  Operand repeat(const Step& step, const Norm::Saved& saved, Forms forms) const;

  Norm norm_;
  Linear linear_;
  bool residual_post_norm_;
};

}  // namespace quaver
