// TokenHead's loss among a pass's candidates. Their rows of the weight make a small head of their own.
#include <utility>

#include "layers/heads/picked_rows.h"
#include "layers/heads/token_head.h"

namespace quaver {

Tensor TokenHead::sampled_loss(Step step, Tensor hidden, const HeadInputs& inputs) const {
  const Tensor ids = std::exchange(step.candidates, {});
  const Parameter& whole = projection_.weight();
  Parameter picked = whole;
  picked.parts = {{whole.name, ids.rows}};
  picked.grad = step.device.zeros(DType::f32, ids.rows, whole.cols);
  {
    const Tensor values = pick_rows(step, values_of(&whole), ids);
    picked.compute =
        Operand::over(step.device, values, step.dtype, whole.forms, projection_.measured_weight_plan());
    picked.compute.fill_from(step.device, values);
  }
  TokenHead head = *this;
  head.vocab_ = ids.rows;
  head.projection_ = projection_.over(picked);
  Tensor dhidden = head.loss(step, std::move(hidden), inputs);
  whole.add_gradient([&](const Tensor& grad) { step.run(EmbedGrad{picked.grad, {grad, ids}}); });
  return dhidden;
}

}  // namespace quaver
