#include "kernels/cuda/common/codes.cuh"
#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerLane = kPacketBlock / kWarp;

// A warp takes kPacketBlock columns at a time, of any row.
__global__ void recast_kernel(Recasting kind, Elements x, Elements y, int64_t rows, int64_t cols,
                              float* amax) {
  const int64_t pieces = ceil_div(cols, kPacketBlock);
  const int64_t piece = global_thread() / kWarp;
  if (piece >= rows * pieces) return;
  const int64_t row = piece / pieces;
  const int64_t first = piece % pieces * kPacketBlock;
  uint32_t bits = 0;
  for (int64_t col = first + threadIdx.x % kWarp; col < first + kPacketBlock && col < cols; col += kWarp)
    bits = max(bits, recast_element(kind, x, y, row, col));
  if (amax != nullptr) raise_amax(amax, __uint_as_float(bits));
}

__global__ void change_meta_kernel(MetaChange change, MetaPointers meta, float* window, int64_t length,
                                   float number, const float* device_number, float* found_inf) {
  const bool finite =
      change_meta(change, meta, window, length, device_number != nullptr ? *device_number : number);
  if (found_inf != nullptr && !finite) *found_inf = 1;
}

// A block takes a tile, and moves its codes as produce_tile does.
__global__ void __launch_bounds__(kTileThreads) transpose_kernel(View x, int rows, View y) {
  __shared__ TransposeStage stage;
  const int thread = threadIdx.x;
  const int first_row = blockIdx.y * kTile;
  const int first_col = blockIdx.x * kTile;
  const int run = thread % kTileRuns;
  const int col = first_col + run * kRun;
#pragma unroll
  for (int first_band = 0; first_band < kTileBands; first_band += kPassBands) {
    const int band = first_band + thread / kTileRuns;
    uint2 codes[kBand] = {};
#pragma unroll
    for (int r = 0; r < kBand; ++r) {
      const int row = first_row + band * kBand + r;
      if (row < rows && col < x.cols) codes[r] = Codes::load(x, row, col);
    }
    stage.put(run, band, codes);
  }
  __syncthreads();
  stage.flush(thread, y, first_row + TransposeStage::first_word(thread) * kBand, first_col,
              x.cols - first_col);
}

// In the next two, a warp takes one block of a packet.
__global__ void pack_kernel(const void* values, DType dtype, int64_t size, PacketBlock* packet) {
  const int64_t block = global_thread() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (block * kPacketBlock >= size) return;
  float held[kPerLane];
  uint32_t bits = 0;
#pragma unroll
  for (int k = 0; k < kPerLane; ++k) {
    const int64_t index = block * kPacketBlock + k * kWarp + lane;
    held[k] = 0;
    if (index < size) {
      held[k] = dtype == DType::bf16 ? BFloat16::decode(static_cast<const uint16_t*>(values)[index])
                                     : static_cast<const float*>(values)[index];
    }
    bits = max(bits, amax_bits(held[k]));
  }
  const float scale = packet_scale(__reduce_max_sync(kWholeWarp, bits));
#pragma unroll
  for (int k = 0; k < kPerLane; ++k)
    packet[block].codes[k * kWarp + lane] = static_cast<uint8_t>(E4M3::encode(held[k] * scale));
  if (lane == 0) packet[block].scale_inv = 1 / scale;
}

__global__ void add_packets_kernel(const PacketBlock* packets, int64_t count, void* values, DType dtype,
                                   int64_t size, float* amax) {
  const int64_t blocks = ceil_div(size, kPacketBlock);
  const int64_t block = global_thread() / kWarp;
  if (block >= blocks) return;
  uint32_t bits = 0;
  for (int i = threadIdx.x % kWarp; i < kPacketBlock && block * kPacketBlock + i < size; i += kWarp) {
    const int64_t index = block * kPacketBlock + i;
    float sum = value_of(load_code(values, dtype, index), dtype);
    for (int64_t packet = 0; packet < count; ++packet) sum += packets[packet * blocks + block].value(i);
    const uint32_t code = code_of(sum, dtype);
    store_code(values, dtype, index, code);
    bits = max(bits, amax_bits(value_of(code, dtype)));
  }
  raise_amax(amax, __uint_as_float(bits));
}

unsigned warp_a_block(const Tensor& tensor) {
  return blocks_for(tensor.rows * ceil_div(tensor.cols, kPacketBlock), kThreads / kWarp);
}

}  // namespace

void run(const Launch& launch, const Recast& op) {
  const Tensor& x = op.x.payload;
  recast_kernel<<<warp_a_block(x), kThreads, 0, launch.stream>>>(op.kind, op.x.elements(), op.y.elements(),
                                                                 x.rows, x.cols, op.amax.as<float>());
}

void run(const Launch& launch, const ChangeMeta& op) {
  change_meta_kernel<<<1, 1, 0, launch.stream>>>(op.change, op.meta.pointers(), op.window.as<float>(),
                                                 op.window.cols, op.number, op.device_number.as<float>(),
                                                 op.found_inf.as<float>());
}

void run(const Launch& launch, const Transpose& op) {
  const dim3 tiles(blocks_for(op.x.cols, kTile), blocks_for(op.x.rows, kTile));
  transpose_kernel<<<tiles, kTileThreads, 0, launch.stream>>>(op.x, static_cast<int>(op.x.rows), op.y);
}

void run(const Launch& launch, const Pack& op) {
  pack_kernel<<<warp_a_block(op.values), kThreads, 0, launch.stream>>>(
      op.values.data, op.values.dtype, op.values.cols, op.packet.as<PacketBlock>());
}

void run(const Launch& launch, const AddPackets& op) {
  add_packets_kernel<<<warp_a_block(op.values), kThreads, 0, launch.stream>>>(
      op.packets.as<PacketBlock>(), op.packets.rows, op.values.data, op.values.dtype, op.values.cols,
      op.amax.as<float>());
}

}  // namespace quaver::cuda
