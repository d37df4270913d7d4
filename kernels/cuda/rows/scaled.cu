#include "kernels/cuda/common/codes.cuh"
#include "kernels/cuda/common/tiles.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

constexpr int kThreads = 256;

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

// The same for the sums of gradient shards, which are dense FP32 with no metas.
__global__ void add_floats_kernel(const float4* x, float4* y, int64_t count) {
  const int64_t i = global_thread();
  if (i >= count) return;
  const float4 a = x[i];
  const float4 b = y[i];
  y[i] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

bool is_plain_fp32(const Scaled& x) {
  return x.payload.dtype == DType::f32 && x.payload.contiguous() && View(x.payload).packed && !x.meta.scale &&
         !x.meta.scale_inv && !x.meta.amax;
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

// A warp takes one block of a packet. Its codes are aligned to words only.
template <typename Access>
__global__ void pack_kernel(View values, int rows, View packets) {
  constexpr int kRuns = kPacketBlock / kRun / kWarp;
  const int blocks = (values.cols + kPacketBlock - 1) / kPacketBlock;
  const int index = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp;
  const int row = index / blocks;
  const int block = index % blocks;
  if (row >= rows) return;
  const auto place = [](int run) { return (run * kWarp + static_cast<int>(threadIdx.x) % kWarp) * kRun; };
  typename Access::Raw loaded[kRuns] = {};
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    const int col = block * kPacketBlock + place(run);
    if (col < values.cols) loaded[run] = Access::load(values, row, col);
  }
  Values held[kRuns];
  float amax = 0;
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    Access::unpack(loaded[run], held[run]);
#pragma unroll
    for (const float value : held[run]) amax = max_or_nan(amax, fabsf(value));
  }
  const float scale = packet_scale(__reduce_max_sync(kWholeWarp, amax_bits(amax)));
  PacketBlock& out = reinterpret_cast<PacketBlock*>(packets.at<uint8_t>(row, 0))[block];
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
#pragma unroll
    for (float& value : held[run]) value *= scale;
    const uint2 codes = encode_run<false>(held[run]);
    auto* words = reinterpret_cast<uint32_t*>(out.codes + place(run));
    words[0] = codes.x;
    words[1] = codes.y;
  }
  if (threadIdx.x % kWarp == 0) out.scale_inv = 1 / scale;
}

// A thread takes a run, and a block's x and y are its kThreads runs and its row.
template <typename Access, bool kOfPackets>
__global__ void add_packets_kernel(View terms, int term_rows, View values, bool accumulate) {
  const int col = static_cast<int>(global_thread()) * kRun;
  if (col >= values.cols) return;
  Values sums = {};
  if (accumulate) Access::unpack(Access::load(values, blockIdx.y, col), sums);
#pragma unroll 4
  for (int row = blockIdx.y; row < term_rows; row += gridDim.y) {
    Values term;
    float scale_inv = 1;
    if constexpr (kOfPackets) {
      const auto& block = reinterpret_cast<const PacketBlock*>(terms.at<uint8_t>(row, 0))[col / kPacketBlock];
      const auto* words = reinterpret_cast<const uint32_t*>(block.codes + col % kPacketBlock);
      Codes::unpack({words[0], words[1]}, term);
      scale_inv = block.scale_inv;
    } else {
      Access::unpack(Access::load(terms, row, col), term);
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] += term[i] * scale_inv;
  }
  Access::store(values, blockIdx.y, col, sums);
}

unsigned warp_a_block(const Tensor& tensor) {
  return blocks_for(tensor.rows * ceil_div(tensor.cols, kPacketBlock), kThreads / kWarp);
}

}  // namespace

void run(const Launch& launch, const Recast& op) {
  const Tensor& x = op.x.payload;
  if (op.kind == Recasting::add && !op.amax && is_plain_fp32(op.x) && is_plain_fp32(op.y)) {
    add_floats_kernel<<<blocks_for(x.size() / 4, kThreads), kThreads, 0, launch.stream>>>(
        x.as<float4>(), op.y.payload.as<float4>(), x.size() / 4);
    return;
  }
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
  with_access({op.values}, [&]<typename Access>(Access) {
    pack_kernel<Access><<<warp_a_block(op.values), kThreads, 0, launch.stream>>>(
        op.values, static_cast<int>(op.values.rows), op.packets);
  });
}

void run(const Launch& launch, const AddPackets& op) {
  const bool of_packets = op.terms.dtype != DType::bf16;
  const dim3 grid(blocks_for(op.values.cols, kThreads * kRun), static_cast<unsigned>(op.values.rows));
  with_access({op.values, of_packets ? Tensor{} : op.terms}, [&]<typename Access>(Access) {
    const auto kernel = of_packets ? add_packets_kernel<Access, true> : add_packets_kernel<Access, false>;
    kernel<<<grid, kThreads, 0, launch.stream>>>(op.terms, static_cast<int>(op.terms.rows), op.values,
                                                 op.accumulate);
  });
}

}  // namespace quaver::cuda
