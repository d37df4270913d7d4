#pragma once

#include "layers/step.h"

namespace quaver {

// What a head reads of a micro-batch; see DeviceBatch.
struct HeadInputs {
  Tensor targets;
  Tensor predicted_rows;  // the hidden row of each target, unless every row has one
  Tensor spans;
  Tensor sides;
  Tensor references;
  Tensor weights;  // FP32: a factor for each target's gradient. With them, the loss is the caller's to add.
};

// The end of a model: from the last hidden states [N, D] to scores and their loss.
class Head {
 public:
  virtual ~Head() = default;

  // Adds the summed loss to the step's state. While training, it returns hidden's gradient.
  virtual Tensor loss(const Step& step, Tensor hidden, const HeadInputs& inputs) const = 0;
  // Whether that gradient is only this rank's term of a sum over its peers.
  virtual bool returns_term() const { return false; }
  // The scores for targets [first, first + count).
  virtual Tensor logits(const Step& step, Tensor hidden, const HeadInputs& inputs, int64_t first,
                        int64_t count) const = 0;
};

}  // namespace quaver
