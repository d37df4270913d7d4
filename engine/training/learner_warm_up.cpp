#include <limits>
#include <utility>

#include "engine/training/learner.h"

namespace quaver {

// A step whose loss is not finite is skipped: it clears the gradients, and leaves the weights and the rules'
// state as they are. What it does change is small, and is put back.
void Learner::warm_up(const Batch& batch) {
  const ScaleTable& scales = model_.scales();
  std::vector<std::pair<Tensor, std::vector<std::byte>>> kept;
  for (const Tensor& tensor : {optimizer_->state(), scales.slots(), scales.history()}) {
    if (tensor) kept.emplace_back(tensor, device_->fetch<std::byte>(tensor));
  }
  StepState doomed = state();
  doomed.loss_sum = std::numeric_limits<double>::quiet_NaN();
  const auto skip_a_step = [&] {
    device_->upload(optimizer_->state(), &doomed);
    add_gradients(batch, false);
    measures_scales() ? update() : recorded_update_();
  };
  warming_up_ = true;
  if (measures_scales()) skip_a_step();  // such steps have kernels of their own
  const int64_t measuring = std::exchange(measuring_updates_, 0);
  // A recorded function runs op by op at its first call, and is captured at its second.
  skip_a_step();
  skip_a_step();
  if (stop_sampling_vocab()) {
    skip_a_step();
    skip_a_step();
  }
  samples_vocab_ = true;
  measuring_updates_ = measuring;
  warming_up_ = false;
  for (const auto& [tensor, bytes] : kept) device_->upload(tensor, bytes.data());
  weights_changed();
  device_->synchronize();
}

}  // namespace quaver
