#include "optim/step_control.h"

#include <cstddef>

namespace quaver {

void StepControl::measure(Device& device, const ScalingTensor& gradient) const {
  device.run(SumSquares{gradient.view(), state_});
}

void StepControl::decide(Device& device, const Tensor& batch_state, const ScaleTable& scales) const {
  device.run(FinishStep{state_, batch_state, scales.slots(), rules_});
  scales.update(device, state_);
}

std::vector<std::pair<std::string, Tensor>> StepControl::carried() const {
  const auto counter = [&](std::size_t offset) {
    Tensor field = float_field(state_, offset);
    field.dtype = DType::i32;
    return field;
  };
  return {{"step", counter(offsetof(StepState, step))},
          {"updates", counter(offsetof(StepState, updates))},
          {"skipped_in_a_row", counter(offsetof(StepState, skipped_in_a_row))},
          {"steps_at_loss_scale", counter(offsetof(StepState, steps_at_loss_scale))},
          {"loss_scale", float_field(state_, offsetof(StepState, loss_scale))},
          {"usual_loss", float_field(state_, offsetof(StepState, usual_loss))},
          {"usual_grad_norm", float_field(state_, offsetof(StepState, usual_grad_norm))}};
}

}  // namespace quaver
