#pragma once

#include "engine/config/config.h"
#include "fp8/parameters.h"

namespace quaver {

// AdamW with clipping, a schedule and skipping, decided and applied on the device.
class Optimizer {
 public:
  struct Entry {
    Parameter* parameter;
    Tensor first_moment;
    Tensor second_moment;
    Tensor moment_scales;  // the MomentScales, if the moments are narrow
  };

  Optimizer(Device& device, const Config& config, ParameterStore& parameters, const ScaleTable& scales);

  // Adds the squares of the summed gradients that this rank updates to the state's.
  void measure(Device& device) const;
  // Ends a step whose loss and squares are complete, and leaves everything ready for the next:
  // gradients cleared, scales updated, and the weights' compute forms rewritten.
  void step(Device& device, const Tensor& batch_state) const;

  const Tensor& state() const { return state_; }                  // the StepState
  const std::vector<Entry>& entries() const { return entries_; }  // of this rank

 private:
  const ScaleTable& scales_;
  Tensor gradients_;
  StepRules step_rules_;
  AdamRules adam_rules_;
  uint64_t seed_;
  Tensor state_;
  std::vector<Entry> entries_;
};

}  // namespace quaver
