#pragma once

#include <string>
#include <utility>
#include <vector>

#include "fp8/scale_table.h"
#include "fp8/scaling_tensor.h"

namespace quaver {

struct StepSettings {
  StepRules rules;
  float first_loss_scale = 1;
};

// What all rules share of a step, decided on the device: the gradient norm, clipping, skipping, the loss
// scale and the schedule.
class StepControl {
 public:
  StepControl(Device& device, const StepSettings& settings)
      : rules_(settings.rules), state_(device.place(StepState{.loss_scale = settings.first_loss_scale})) {}

  // Adds a dense gradient to the step's norm, and raises its amax if it has one.
  void measure(Device& device, const ScalingTensor& gradient) const;
  // Decides a step whose loss and norm are complete, and gives the FP8 scales their next values.
  void decide(Device& device, const Tensor& batch_state, const ScaleTable& scales) const;

  const Tensor& state() const { return state_; }  // the StepState
  // Its numbers that last from step to step, by their names in a checkpoint.
  std::vector<std::pair<std::string, Tensor>> carried() const;

 private:
  StepRules rules_;
  Tensor state_;
};

}  // namespace quaver
