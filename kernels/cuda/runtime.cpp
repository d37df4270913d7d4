#include "kernels/cuda/runtime.h"

#include <algorithm>

#include "core/arena.h"
#include "core/error.h"
#include "core/units.h"

namespace quaver::cuda {

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) throw Error("CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

std::shared_ptr<std::byte> try_allocate(int64_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "cudaMalloc");
  return {static_cast<std::byte*>(memory), cudaFree};
}

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  std::shared_ptr<std::byte> memory = try_allocate(bytes);
  if (!memory)
    throw Error("the GPU has no room for {} more; is another process using it?", format_bytes(bytes));
  return memory;
}

Event record_event(cudaStream_t stream) {
  cudaEvent_t raw = nullptr;
  check(cudaEventCreate(&raw), "cudaEventCreate");
  Event event(raw, cudaEventDestroy);
  check(cudaEventRecord(raw, stream), "cudaEventRecord");
  return event;
}

double seconds_between(const Event& start, const Event& end) {
  check(cudaEventSynchronize(end.get()), "cudaEventSynchronize");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

Tensor take(Tensor& scratch, DType dtype, int64_t rows, int64_t cols) {
  Tensor piece{scratch.data, dtype, rows, cols, cols};
  const int64_t bytes = std::min(round_up(piece.bytes(), Arena::kAlignment), scratch.cols);
  if (piece.bytes() > bytes) throw Error("an op's scratch has no room for {}", piece.describe());
  scratch = scratch.col_range(bytes, scratch.cols - bytes);
  return piece;
}

}  // namespace quaver::cuda
