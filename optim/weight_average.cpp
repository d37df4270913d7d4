#include "optim/weight_average.h"

namespace quaver {

WeightAverage::WeightAverage(Device& device, std::span<const Trained> parameters, int64_t steps,
                             int64_t last_step)
    : steps_(steps), last_step_(last_step), count_(device.zeros(DType::i32, 1, 1)) {
  for (const Trained& trained : parameters) {
    const Tensor& master = trained.parameter->master;
    means_.push_back({trained.parameter, device.zeros(DType::f32, master.rows, master.cols)});
  }
}

bool WeightAverage::after_step(Device& device, int64_t step) const {
  if (step <= last_step_ - steps_ || step > last_step_) {
    device.run(Zero{count_});
    return false;
  }
  const int32_t count = device.fetch<int32_t>(count_)[0] + 1;
  for (const auto& [parameter, values] : means_)
    device.run(Blend{parameter->master, values, 1 / static_cast<float>(count)});
  if (step < last_step_) {
    device.upload(count_, &count);
    return false;
  }
  for (const auto& [parameter, values] : means_) device.run(Cast{values, {.wide = parameter->master}});
  device.run(Zero{count_});  // a run that is extended goes on from the mean, and starts a new one
  return true;
}

}  // namespace quaver
