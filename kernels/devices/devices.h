#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/device.h"

namespace quaver {

// Checks ops and counts memory, and computes nothing. Downloads give zeros.
std::unique_ptr<Device> make_dry_device(const DeviceOptions& options = {});

// It holds ops to the rules of `card`.
std::unique_ptr<Device> make_cpu_device(const Card& card = kHopper);

// The ranks of a host take its visible GPUs in turn. Why this rank's cannot be used, or nothing if it can.
std::optional<std::string> cuda_unavailable(int local_rank = 0);
// The rules by which it runs in this build.
Card card_of_gpu(int local_rank = 0);
// On the calling thread's current GPU.
std::unique_ptr<Device> make_cuda_device(const DeviceOptions& options = {});

}  // namespace quaver
