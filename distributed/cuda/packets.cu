#include "distributed/cuda/packets.h"
#include "distributed/packet.h"

// A warp takes one block of a packet.
namespace quaver::cuda {
namespace {

constexpr int kLanes = 32;
constexpr int kThreads = 256;
constexpr int kPerLane = kPacketBlock / kLanes;

struct Row {
  void* data;
  int64_t size;
  bool bf16;

  __device__ float load(int64_t i) const {
    return bf16 ? BFloat16::decode(static_cast<uint16_t*>(data)[i]) : static_cast<float*>(data)[i];
  }
  __device__ void store(int64_t i, float value) const {
    if (bf16) {
      static_cast<uint16_t*>(data)[i] = static_cast<uint16_t>(BFloat16::encode(value));
    } else {
      static_cast<float*>(data)[i] = value;
    }
  }
};

__device__ int64_t first_of_lane() {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  return thread / kLanes * kPacketBlock + thread % kLanes;
}

__global__ void pack_kernel(Row values, uint8_t* packet) {
  const int64_t first = first_of_lane();
  float held[kPerLane];
  uint32_t bits = 0;
#pragma unroll
  for (int k = 0; k < kPerLane; ++k) {
    held[k] = first + k * kLanes < values.size ? values.load(first + k * kLanes) : 0;
    bits = max(bits, amax_bits(held[k]));
  }
  const float scale = packet_scale(__reduce_max_sync(0xFFFFFFFF, bits));
#pragma unroll
  for (int k = 0; k < kPerLane; ++k) {
    if (first + k * kLanes < values.size) packet[first + k * kLanes] = E4M3::encode(held[k] * scale);
  }
  if (first % kPacketBlock == 0 && first < values.size)
    reinterpret_cast<float*>(packet + packet_scales_offset(values.size))[first / kPacketBlock] = 1 / scale;
}

__global__ void add_packets_kernel(const uint8_t* packets, int64_t count, int64_t stride, Row values) {
  const int64_t first = first_of_lane();
  for (int64_t i = first; i < first + kPacketBlock && i < values.size; i += kLanes) {
    float sum = values.load(i);
    for (int64_t row = 0; row < count; ++row) sum += packet_value(packets + row * stride, values.size, i);
    values.store(i, sum);
  }
}

Row row_of(const Tensor& values) { return {values.data, values.size(), values.dtype == DType::bf16}; }
unsigned grid_for(const Tensor& values) { return ceil_div(values.size(), kThreads * kPerLane); }

}  // namespace

void pack(cudaStream_t stream, const Tensor& values, const Tensor& packet) {
  pack_kernel<<<grid_for(values), kThreads, 0, stream>>>(row_of(values), packet.as<uint8_t>());
  check(cudaGetLastError(), "pack");
}

void add_packets(cudaStream_t stream, const Tensor& packets, const Tensor& values) {
  add_packets_kernel<<<grid_for(values), kThreads, 0, stream>>>(packets.as<uint8_t>(), packets.rows,
                                                                packets.stride, row_of(values));
  check(cudaGetLastError(), "add_packets");
}

}  // namespace quaver::cuda
