#include <climits>

#include "kernels/cuda/attention/attention_args.cuh"
#include "kernels/cuda/sm90/attention_bounds.cuh"

namespace quaver::cuda::fast {
namespace {

// Thread 0 gets the least of the block's `low` and the greatest of its `high`. Call it once for each `kUse`.
template <int kThreads, int kUse>
__device__ int2 block_extremes(int low, int high) {
  __shared__ int2 warps[kThreads / kWarp];
  int2 result = {__reduce_min_sync(kWholeWarp, low), __reduce_max_sync(kWholeWarp, high)};
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = result;
  __syncthreads();
  for (const int2& other : warps) result = {min(result.x, other.x), max(result.y, other.y)};
  return result;
}

// A block takes a tile of the queries, and the same rows of the keys for their words.
__global__ void __launch_bounds__(kBoundsTile)
    query_bounds_kernel(const __grid_constant__ AttentionArgs in, const __grid_constant__ Bounds bounds) {
  const auto row = static_cast<int>(global_thread());
  const int query_rows = in.batch * in.queries;
  const int key_rows = in.batch * in.keys;
  const bool drops = in.dropout.batch != nullptr;
  if (drops && row < round_up(key_rows, kBoundsBlock)) {
    const int2 place = row < key_rows ? in.place_of_key(row / in.keys, row % in.keys) : int2{};
    bounds.key_words[word_index(row)] = FactoredDraws::key_word(in.dropout, place.x, place.y);
  }
  if (row >= round_up(query_rows, kBoundsBlock)) return;

  int4 own = {key_rows, key_rows, 0, 0};
  if (row < query_rows) {
    const int sample = row / in.queries;
    const int2 keys = in.keys_of(sample, row % in.queries);
    own = {sample * in.keys + keys.x, sample * in.keys + keys.y, 0, 0};
    if (drops) {
      const int2 place = in.place_of_query(sample, row % in.queries);
      own.z = static_cast<int>(FactoredDraws::query_seed(in.dropout, place.x, place.y));
    }
  }
  bounds.queries[row] = own;
  const bool sees = own.x < own.y;
  const int2 any = block_extremes<kBoundsTile, 0>(sees ? own.x / kBoundsTile : INT_MAX,
                                                  sees ? (own.y + kBoundsTile - 1) / kBoundsTile : 0);
  const int2 all = block_extremes<kBoundsTile, 1>(sees ? own.y / kBoundsTile : 0, own.x / kBoundsTile + 1);
  if (threadIdx.x == 0) bounds.query_tiles[blockIdx.x] = {any.x, any.y, all.y, all.x};
}

// Both ends of the queries' ranges only rise, so those that see a key are a range too.
__global__ void __launch_bounds__(kBoundsBlock)
    key_bounds_kernel(const __grid_constant__ Bounds bounds, int query_rows) {
  const auto key = static_cast<int>(global_thread());
  const int first = first_where(query_rows, [&](int query) { return bounds.queries[query].y > key; });
  const int end = first_where(query_rows, [&](int query) { return bounds.queries[query].x > key; });
  bounds.keys[key] = {first, end};
  const int2 any = block_extremes<kBoundsBlock, 0>(first < end ? first : INT_MAX, first < end ? end : 0);
  if (threadIdx.x == 0) bounds.key_blocks[blockIdx.x] = {min(any.x, any.y), any.y};
}

}  // namespace

Bounds find_bounds(const Launch& launch, const AttentionInputs& in, bool backward, Tensor& scratch) {
  const int64_t queries = round_up(in.q.rows, kBoundsBlock);
  const int64_t keys = round_up(in.k.rows, kBoundsBlock);
  const Bounds bounds{take<int4>(scratch, queries), take<int4>(scratch, queries / kBoundsTile),
                      take<int2>(scratch, keys), take<int2>(scratch, keys / kBoundsBlock),
                      take<uint16_t>(scratch, keys)};
  query_bounds_kernel<<<blocks_for(std::max(queries, keys), kBoundsTile), kBoundsTile, 0, launch.stream>>>(
      AttentionArgs(in), bounds);
  if (backward) {
    key_bounds_kernel<<<blocks_for(keys, kBoundsBlock), kBoundsBlock, 0, launch.stream>>>(
        bounds, static_cast<int>(in.q.rows));
  }
  return bounds;
}

}  // namespace quaver::cuda::fast
