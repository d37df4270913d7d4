#pragma once

#include <span>
#include <string>
#include <vector>

#include "params/parameter.h"

namespace quaver {

// One tensor that a rule keeps for a parameter, shaped like the parameter's master. Checkpoints hold its
// payload as "PART.name". Of a meta they hold only the amax, as "PARAMETER.amax_name", so the scales must be
// those that `rescale` gives.
struct NamedState {
  std::string name;
  ScalingTensor tensor;
  std::string amax_name;
};

// A parameter that is trained. Its parts and `cols` give the whole shapes, and `kept_slice` and `kept_piece`
// this rank's share of each part. The peers of `placement.split` and the ranks of `exchange` hold the rest.
struct Trained {
  Parameter* parameter = nullptr;
  ScalingTensor gradient;  // summed over all ranks; to be multiplied by StepState::grad_multiplier
  float rate = 1;          // times StepState::lr
  float weight_decay = 0;
  std::vector<NamedState> state;

  int64_t state_bytes() const {
    int64_t bytes = 0;
    for (const NamedState& named : state) bytes += named.tensor.payload().bytes();
    return bytes;
  }
};

// How gradients change weights. Each call gets all of the rule's parameters on this rank, in the order of
// their declaration, and there is at least one. All ranks get the same ones.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  virtual Needs needs() const = 0;
  // Gives each its `state`.
  virtual void allocate(Device& device, std::span<Trained> parameters) = 0;
  // Updates the masters, unless the StepState says that the step is skipped. Either way it clears the wide
  // gradients and any gradient's amax, and writes each parameter's `written().target()`. It only queues ops.
  virtual void apply(Device& device, std::span<const Trained> parameters, const Tensor& step_state) const = 0;
};

}  // namespace quaver
