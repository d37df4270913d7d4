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
__global__ void pack_kernel(View values, int64_t rows, View packets) {
  const int64_t blocks = ceil_div(int64_t{values.cols}, kPacketBlock);
  const int64_t row = global_thread() / kWarp / blocks;
  const int64_t block = global_thread() / kWarp % blocks;
  const int lane = threadIdx.x % kWarp;
  if (row >= rows) return;
  float held[kPerLane];
  uint32_t bits = 0;
#pragma unroll
  for (int k = 0; k < kPerLane; ++k) {
    const int col = static_cast<int>(block * kPacketBlock) + k * kWarp + lane;
    held[k] = 0;
    if (col < values.cols) {
      held[k] = values.dtype == DType::bf16 ? BFloat16::decode(*values.at<uint16_t>(row, col))
                                            : *values.at<float>(row, col);
    }
    bits = max(bits, amax_bits(held[k]));
  }
  const float scale = packet_scale(__reduce_max_sync(kWholeWarp, bits));
  PacketBlock& out = reinterpret_cast<PacketBlock*>(packets.at<uint8_t>(row, 0))[block];
#pragma unroll
  for (int k = 0; k < kPerLane; ++k)
    out.codes[k * kWarp + lane] = static_cast<uint8_t>(E4M3::encode(held[k] * scale));
  if (lane == 0) out.scale_inv = 1 / scale;
}

__global__ void add_packets_kernel(View terms, int64_t term_rows, View values, int64_t rows,
                                   bool accumulate) {
  const int64_t blocks = ceil_div(int64_t{values.cols}, kPacketBlock);
  const int64_t row = global_thread() / kWarp / blocks;
  const int64_t block = global_thread() / kWarp % blocks;
  if (row >= rows) return;
  for (int i = threadIdx.x % kWarp; i < kPacketBlock && block * kPacketBlock + i < values.cols; i += kWarp) {
    const int col = static_cast<int>(block * kPacketBlock) + i;
    const int64_t index = row * values.stride + col;
    float sum = accumulate ? value_of(load_code(values.data, values.dtype, index), values.dtype) : 0;
    for (int64_t term = row; term < term_rows; term += rows) {
      sum += terms.dtype == DType::bf16
                 ? BFloat16::decode(*terms.at<uint16_t>(term, col))
                 : reinterpret_cast<const PacketBlock*>(terms.at<uint8_t>(term, 0))[block].value(i);
    }
    store_code(values.data, values.dtype, index, code_of(sum, values.dtype));
  }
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
  pack_kernel<<<warp_a_block(op.values), kThreads, 0, launch.stream>>>(op.values, op.values.rows, op.packets);
}

void run(const Launch& launch, const AddPackets& op) {
  add_packets_kernel<<<warp_a_block(op.values), kThreads, 0, launch.stream>>>(
      op.terms, op.terms.rows, op.values, op.values.rows, op.accumulate);
}

}  // namespace quaver::cuda
