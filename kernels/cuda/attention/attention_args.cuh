#pragma once

#include <algorithm>

#include "kernels/cuda/common/access.cuh"
#include "kernels/ops/attention.h"

namespace quaver::cuda {

// The first index in [0, count) for which `reached` holds, or count. Once it holds, it holds for all later
// ones.
template <typename Reached>
__device__ int first_where(int count, Reached reached) {
  int first = 0;
  while (first < count) {
    const int middle = (first + count) / 2;
    if (reached(middle)) {
      count = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

// The device side of AttentionInputs. `sample` is an index into the batch, and so 0 where samples are packed.
struct AttentionArgs {
  View q, k, v, bias, hidden_keys;
  const int32_t* key_lengths;
  // Segments or packed samples. Unsigned, filler comes last in order too.
  const uint32_t* query_groups;
  const uint32_t* key_groups;
  int batch, heads, group, queries, keys, longest, width, mask_rows, window;
  float scale;
  bool causal, packed;
  DropoutMask dropout;

  explicit AttentionArgs(const AttentionInputs& in)
      : q(in.q),
        k(in.k),
        v(in.v),
        bias(in.bias),
        hidden_keys(in.hidden_keys),
        key_lengths(in.key_lengths.as<int32_t>()),
        query_groups((in.packing ? in.packing.query_samples : in.segments).as<uint32_t>()),
        key_groups((in.packing ? in.packing.key_samples : in.segments).as<uint32_t>()),
        batch(static_cast<int>(in.batch)),
        heads(static_cast<int>(in.heads)),
        group(static_cast<int>(in.heads / in.kv_heads())),
        queries(static_cast<int>(in.queries())),
        keys(static_cast<int>(in.keys())),
        longest(static_cast<int>(in.longest())),
        width(static_cast<int>(in.head_dim())),
        mask_rows(static_cast<int>(in.hidden_keys.rows)),
        window(static_cast<int>(std::min(in.window, in.keys()))),
        scale(in.scale),
        causal(in.causal),
        packed(in.packing),
        dropout(in.dropout.mask()) {}

  __device__ int length(int sample) const {
    return key_lengths != nullptr ? min(keys, key_lengths[sample]) : keys;
  }

  __device__ float bias_of(int head, int query, int key) const {
    return bias ? bias.get(head, key - query + longest - 1) : 0;
  }

  __device__ bool hides(int sample, int query, int key) const {
    const int row = sample * queries + query;
    return (causal && key > query) || key >= length(sample) || (window > 0 && abs(key - query) >= window) ||
           (query_groups != nullptr &&
            (query_groups[row] != key_groups[sample * keys + key] || query_groups[row] == kFiller)) ||
           (hidden_keys && *hidden_keys.at<uint8_t>(row % mask_rows, key) != 0);
  }

  // The first key that a query sees and the end of them, but for hidden_keys. Neither falls as the query
  // rises.
  __device__ int2 keys_of(int sample, int query) const {
    int first = 0;
    int end = length(sample);
    if (query_groups != nullptr) {
      const uint32_t own = query_groups[sample * queries + query];
      if (own == kFiller) return {keys, keys};
      const uint32_t* groups = key_groups + sample * keys;
      first = first_where(keys, [&](int key) { return groups[key] >= own; });
      if (!causal) end = min(end, first_where(keys, [&](int key) { return groups[key] > own; }));
    }
    if (causal) end = min(end, query + 1);
    if (window > 0) {
      first = max(first, query - window + 1);
      end = min(end, query + window);
    }
    return {min(first, end), end};
  }

  // What dropout draws by: the sample in the micro-batch that a query or key is of, and its place there.
  __device__ int2 place_of_query(int sample, int query) const {
    return packed ? packed_place(query_groups, query) : int2{sample, query};
  }
  __device__ int2 place_of_key(int sample, int key) const {
    return packed ? packed_place(key_groups, key) : int2{sample, key};
  }

 private:
  static constexpr uint32_t kFiller = ~0U;

  __device__ static int2 packed_place(const uint32_t* samples, int row) {
    const uint32_t own = samples[row];
    return {static_cast<int>(own), row - first_where(row, [&](int other) { return samples[other] >= own; })};
  }
};

}  // namespace quaver::cuda
