#include "kernels/cuda/attention/attention_args.cuh"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

// Finite, so that a query with no visible key gives no NaN, and within FP16's range.
constexpr float kHiddenBias = -60000;

__global__ void lists_kernel(const __grid_constant__ AttentionArgs in, int64_t* seed_and_offset,
                             int32_t* query_lengths, int32_t* key_lengths) {
  if (seed_and_offset != nullptr && threadIdx.x == 0) {
    const MicroBatchState& batch = *in.dropout.batch;
    const uint64_t place = uint64_t{in.dropout.first_row} << 32 | batch.first_sample;
    seed_and_offset[0] = static_cast<int64_t>(random_u64(batch.dropout_key, in.dropout.site, place));
    seed_and_offset[1] = 0;
  }
  for (int sample = threadIdx.x; query_lengths != nullptr && sample < in.batch; sample += blockDim.x) {
    query_lengths[sample] = in.queries;
    key_lengths[sample] = max(in.length(sample), 1);  // none would give NaN
  }
}

// A block writes one query's row.
__global__ void mask_bias_kernel(const __grid_constant__ AttentionArgs in, View bias) {
  for (int key = threadIdx.x; key < in.keys; key += blockDim.x) {
    bias.set(blockIdx.x, key,
             in.hides(blockIdx.x / in.queries, blockIdx.x % in.queries, key) ? kHiddenBias : 0);
  }
}

// A block writes the row of one query of one head.
__global__ void spread_bias_kernel(const __grid_constant__ AttentionArgs in, View bias) {
  for (int key = threadIdx.x; key < in.keys; key += blockDim.x)
    bias.set(blockIdx.x, key, in.bias_of(blockIdx.x / in.queries, blockIdx.x % in.queries, key));
}

// A blind query shows in its statistic, or its sample has no keys. Raising the statistic makes its
// probabilities 0 in the backward pass too.
__global__ void clear_blind_kernel(const __grid_constant__ AttentionArgs in, float* stats, View out) {
  const int64_t index = global_thread();
  if (index >= int64_t{in.batch} * in.heads * in.queries) return;
  if (stats[index] > kHiddenBias / 2 && in.length(static_cast<int>(index / in.queries / in.heads)) > 0)
    return;
  stats[index] = -kHiddenBias;
  const int64_t row = index / in.queries / in.heads * in.queries + index % in.queries;
  const int head = static_cast<int>(index / in.queries % in.heads);
  for (int i = 0; i < in.width; ++i) out.set(row, head * in.width + i, 0);
}

}  // namespace

void prepare_cudnn_extras(const Launch& launch, const AttentionInputs& in, const CudnnExtras& extras) {
  const AttentionArgs args(in);
  if (extras.seed_and_offset != nullptr || extras.query_lengths != nullptr) {
    lists_kernel<<<1, 128, 0, launch.stream>>>(args, extras.seed_and_offset, extras.query_lengths,
                                               extras.key_lengths);
  }
  if (extras.bias)
    spread_bias_kernel<<<static_cast<unsigned>(extras.bias.rows), 128, 0, launch.stream>>>(args, extras.bias);
  if (extras.mask_bias)
    mask_bias_kernel<<<static_cast<unsigned>(in.q.rows), 128, 0, launch.stream>>>(args, extras.mask_bias);
}

void clear_blind_queries(const Launch& launch, const AttentionInputs& in, const Tensor& stats,
                         const Tensor& out) {
  clear_blind_kernel<<<blocks_for(stats.size(), 256), 256, 0, launch.stream>>>(AttentionArgs(in),
                                                                               stats.as<float>(), out);
}

}  // namespace quaver::cuda
