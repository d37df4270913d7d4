#pragma once

#include "kernels/cuda/common/access.cuh"
#include "kernels/ops/attention.h"

namespace quaver::cuda {

// The device side of AttentionInputs.
struct AttentionArgs {
  View q, k, v, bias, hidden_keys;
  const int32_t* key_lengths;
  const int32_t* segments;
  int batch, heads, group, queries, keys, width, mask_rows;
  float scale;
  bool causal;
  DropoutMask dropout;

  explicit AttentionArgs(const AttentionInputs& in)
      : q(in.q),
        k(in.k),
        v(in.v),
        bias(in.bias),
        hidden_keys(in.hidden_keys),
        key_lengths(in.key_lengths.as<int32_t>()),
        segments(in.segments.as<int32_t>()),
        batch(static_cast<int>(in.batch)),
        heads(static_cast<int>(in.heads)),
        group(static_cast<int>(in.heads / in.kv_heads())),
        queries(static_cast<int>(in.queries())),
        keys(static_cast<int>(in.keys())),
        width(static_cast<int>(in.head_dim())),
        mask_rows(static_cast<int>(in.hidden_keys.rows)),
        scale(in.scale),
        causal(in.causal),
        dropout(in.dropout.mask()) {}

  __device__ int length(int sample) const {
    return key_lengths != nullptr ? min(keys, key_lengths[sample]) : keys;
  }

  __device__ float bias_of(int head, int query, int key) const {
    return bias ? bias.get(head, key - query + queries - 1) : 0;
  }

  __device__ bool hides(int sample, int query, int key) const {
    const int row = sample * queries + query;
    return (causal && key > query) || key >= length(sample) ||
           (segments != nullptr && segments[row] != segments[sample * keys + key]) ||
           (hidden_keys && *hidden_keys.at<uint8_t>(row % mask_rows, key) != 0);
  }
};

}  // namespace quaver::cuda
