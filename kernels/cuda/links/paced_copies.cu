#include <algorithm>

#include "kernels/cuda/links/paced_copies.h"
#include "kernels/cuda/runtime.h"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 1024;
// Loads that a thread has in flight. A multiprocessor needs about 16 KiB of them to keep up with a link.
constexpr int kLoads = 4;
constexpr int64_t kTileBytes = kThreads * kLoads * sizeof(uint4);

// It is a kernel's argument, so that a graph keeps it, and so must stay under 4 KiB.
struct CopyList {
  static constexpr int kMost = 80;

  Copies copies[kMost];
  int length = 0;
  int64_t bytes = 0;
};

__device__ uint64_t now_ns() {
  uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ void wait_until(uint64_t time_ns) {
  if (threadIdx.x == 0) {
    while (now_ns() < time_ns) __nanosleep(100);
  }
  __syncthreads();
}

template <typename Word>
__device__ void copy_tile(const std::byte* from, std::byte* to, int bytes) {
  const int words = bytes / static_cast<int>(sizeof(Word));
  for (int first = threadIdx.x; first < words; first += kThreads * kLoads) {
    Word loaded[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (first + i * kThreads < words) loaded[i] = reinterpret_cast<const Word*>(from)[first + i * kThreads];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (first + i * kThreads < words) reinterpret_cast<Word*>(to)[first + i * kThreads] = loaded[i];
    }
  }
}

// Like one of NCCL's channels, a block waits for no other, and lasts the whole time from its own start.
__global__ void __launch_bounds__(kThreads)
    paced_copies_kernel(const __grid_constant__ CopyList list, float duration_ns) {
  const uint64_t start = now_ns();
  const float ns_a_byte = duration_ns * gridDim.x / static_cast<float>(list.bytes);
  int64_t copied = 0;
  int64_t tile = blockIdx.x;  // counted from the first of the current entry
  for (int entry = 0; entry < list.length; ++entry) {
    const Copies& copies = list.copies[entry];
    const int64_t tiles_a_copy = ceil_div(copies.bytes, kTileBytes);
    for (; tile < tiles_a_copy * copies.count; tile += gridDim.x) {
      const int64_t index = tile / tiles_a_copy;
      const int64_t offset = (tile - index * tiles_a_copy) * kTileBytes;
      const std::byte* from = copies.from + index * copies.from_step + offset;
      std::byte* to = copies.to + index * copies.to_step + offset;
      const int bytes =
          static_cast<int>(copies.bytes - offset < kTileBytes ? copies.bytes - offset : kTileBytes);
      wait_until(start + static_cast<uint64_t>(fminf(static_cast<float>(copied) * ns_a_byte, duration_ns)));
      const uint64_t places = reinterpret_cast<uint64_t>(from) | reinterpret_cast<uint64_t>(to) | bytes;
      if (places % sizeof(uint4) == 0) {
        copy_tile<uint4>(from, to, bytes);
      } else if (places % sizeof(uint32_t) == 0) {
        copy_tile<uint32_t>(from, to, bytes);
      } else {
        copy_tile<uint8_t>(from, to, bytes);
      }
      copied += bytes;
    }
    tile -= tiles_a_copy * copies.count;
  }
  wait_until(start + static_cast<uint64_t>(duration_ns));
}

// A block that takes all the shared memory has its multiprocessor to itself.
int claim_all_shared_memory() {
  int device = 0;
  int bytes = 0;
  check(cudaGetDevice(&device), "cudaGetDevice");
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
        "cudaDeviceGetAttribute");
  check(cudaFuncSetAttribute(paced_copies_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "cudaFuncSetAttribute");
  return bytes;
}

int64_t bytes_in(std::span<const Copies> all) {
  int64_t bytes = 0;
  for (const Copies& copies : all) bytes += copies.bytes * copies.count;
  return bytes;
}

}  // namespace

void copy_at_pace(cudaStream_t stream, std::span<const Copies> copies, int sms, double seconds) {
  static const int shared_bytes = claim_all_shared_memory();
  const double ns_a_byte = 1e9 * seconds / static_cast<double>(bytes_in(copies));
  while (!copies.empty()) {
    const std::span part = copies.first(std::min<std::size_t>(copies.size(), CopyList::kMost));
    copies = copies.subspan(part.size());
    CopyList list;
    std::copy(part.begin(), part.end(), list.copies);
    list.length = static_cast<int>(part.size());
    list.bytes = bytes_in(part);
    paced_copies_kernel<<<sms, kThreads, shared_bytes, stream>>>(
        list, static_cast<float>(ns_a_byte * static_cast<double>(list.bytes)));
  }
}

}  // namespace quaver::cuda
