#pragma once

#include <optional>

#include "kernels/device.h"

struct CUstream_st;

namespace quaver::cuda {

// Why the GPU of this rank of the host cannot be used, or nothing if it can.
std::optional<std::string> unavailable(int local_rank);
Card card_of(int local_rank);

// On the calling thread's current GPU.
std::unique_ptr<Device> make_device(const DeviceOptions& options);
// Where the next op goes, on a device that make_device gave.
CUstream_st* stream_of(Device& device);

}  // namespace quaver::cuda
