#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/device.h"

namespace quaver {

// Checks ops and counts memory, and computes nothing. Downloads give zeros.
std::unique_ptr<Device> make_dry_device(const DeviceOptions& options = {});

std::unique_ptr<Device> make_cpu_device();

// Why make_cuda_device would fail here, or nothing if it would not.
std::optional<std::string> cuda_unavailable();
std::unique_ptr<Device> make_cuda_device(const DeviceOptions& options = {});

}  // namespace quaver
