#pragma once

#include <span>
#include <vector>

#include "optim/update_rule.h"

namespace quaver {

// The FP32 mean of the weights after each of a run's last steps, which takes their place when the run ends.
// Its ops depend on the step, so they cannot be recorded.
class WeightAverage {
 public:
  struct Mean {
    const Parameter* parameter;
    Tensor values;
  };

  // Over the `steps` that end with `last_step`.
  WeightAverage(Device& device, std::span<const Trained> parameters, int64_t steps, int64_t last_step);

  // Call it after every step. Returns whether it has rewritten the masters.
  bool after_step(Device& device, int64_t step) const;

  const std::vector<Mean>& means() const { return means_; }
  // int32: the steps in the means. A resumed run may have another window, so it does not follow from the
  // step.
  const Tensor& count() const { return count_; }

 private:
  int64_t steps_;
  int64_t last_step_;
  std::vector<Mean> means_;
  Tensor count_;
};

}  // namespace quaver
