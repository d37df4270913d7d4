#pragma once

#include <cuda_runtime.h>

#include <memory>

#include "core/tensor.h"
#include "kernels/choice/kernel.h"

// Owning handles for CUDA's runtime objects, and what a launch needs to know.
namespace quaver::cuda {

// Throws Error, naming `what`.
void check(cudaError_t status, const char* what);

// Memory outside the arena. Null if the GPU has no room.
std::shared_ptr<std::byte> try_allocate(int64_t bytes);
std::shared_ptr<std::byte> allocate(int64_t bytes);

using Event = std::shared_ptr<CUevent_st>;
Event record_event(cudaStream_t stream);
double seconds_between(const Event& start, const Event& end);

struct Launch {
  cudaStream_t stream = nullptr;
  int multiprocessors = 1;
  Target target;
  Tensor scratch;               // as many bytes as the op's cost asks for
  uint32_t* counter = nullptr;  // on the device; it is 0 between kernels. See UnitCounter.
};

// Cuts a piece off the front of a scratch.
Tensor take(Tensor& scratch, DType dtype, int64_t rows, int64_t cols);
template <typename T>
T* take(Tensor& scratch, int64_t count) {
  return take(scratch, DType::u8, count, sizeof(T)).as<T>();
}

}  // namespace quaver::cuda
