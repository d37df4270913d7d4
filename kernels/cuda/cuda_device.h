#pragma once

#include "kernels/device.h"

struct CUstream_st;

namespace quaver::cuda {

// On the calling thread's current GPU.
std::unique_ptr<Device> make_device(const DeviceOptions& options);
// Where the next op goes, on a device that make_device gave.
CUstream_st* stream_of(Device& device);

}  // namespace quaver::cuda
