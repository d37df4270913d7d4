#pragma once

#include <functional>

#include "params/parameter.h"

// A matrix that the device holds in FP8 alone keeps its master in host memory, for checkpoints. Ops reach it
// through a copy on the device, which lasts for one call.
namespace quaver {

// Puts zeros in host memory in the place of the master.
void move_master_to_host(Parameter& parameter);

// These give `use` any parameter's master on the device. The second keeps what it writes there.
void read_master(Device& device, const Parameter& parameter, const std::function<void(const Tensor&)>& use);
void change_master(Device& device, const Parameter& parameter, const std::function<void(const Tensor&)>& use);

}  // namespace quaver
