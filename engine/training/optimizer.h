#pragma once

#include "engine/config/config.h"
#include "fp8/parameters.h"

namespace quaver {

// AdamW with clipping, a schedule and skipping, decided and applied on the device.
class Optimizer {
 public:
  // A parameter's state as checkpoints hold it.
  struct Entry {
    Parameter* parameter;
    Tensor first_moment;  // the payloads
    Tensor second_moment;
    Tensor moment_scales;  // the MomentScales, which holds the metas of scaled moments
  };

  // A scaled parameter's `reduced` must exist already, if it is going to.
  Optimizer(Device& device, const Config& config, ParameterStore& parameters, const ScaleTable& scales);

  // Adds the squares of the summed gradients that this rank updates to the state's.
  void measure(Device& device) const;
  // Ends a step whose loss and squares are complete, and leaves everything ready for the next:
  // gradients cleared, scales updated, and the weights' compute forms rewritten.
  void step(Device& device, const Tensor& batch_state) const;
  // Call it after writing the entries. Files hold only the moments' bounds, from which their scales follow.
  void entries_changed(Device& device) const;

  const Tensor& state() const { return state_; }  // the StepState
  std::vector<Entry> entries() const;             // of this rank

 private:
  // The master is the parameter's own. Its scale is always 1, so that files hold the weights' true values.
  struct Trained {
    Parameter* parameter;
    ScalingTensor gradient, first_moment, second_moment;
    Tensor moment_scales;
  };

  static Trained allocate(Device& device, Parameter& parameter, bool scaled_moments);

  const ScaleTable& scales_;
  Tensor gradients_;
  StepRules step_rules_;
  AdamRules adam_rules_;
  uint64_t seed_;
  Tensor state_;
  std::vector<Trained> trained_;
};

}  // namespace quaver
