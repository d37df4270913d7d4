#pragma once

#include "kernels/cuda/runtime.h"

// Communicator::pack and add_packets on the GPU.
namespace quaver::cuda {

void pack(cudaStream_t stream, const Tensor& values, const Tensor& packet);
void add_packets(cudaStream_t stream, const Tensor& packets, const Tensor& values);

}  // namespace quaver::cuda
