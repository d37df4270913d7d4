#pragma once

#include <optional>

#include "kernels/device.h"

namespace quaver::cuda {

// Why no GPU can be used, or nothing if one can.
std::optional<std::string> unavailable();

std::unique_ptr<Device> make_device(const DeviceOptions& options);

}  // namespace quaver::cuda
