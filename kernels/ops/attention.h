#pragma once

#include "kernels/ops/rotary.h"

// Attention and its relative bias. B samples have Q queries and K keys, in H heads of width d.
namespace quaver {

// Samples of any length, end to end in one run of rows: B is 1, and a query sees only keys of its own sample.
// Each row lists its sample's place in the micro-batch, which never falls. The rows after the last sample are
// filler, with -1. They see nothing and are not seen, but must be finite.
struct Packing {
  Tensor query_samples;  // [Q] int32
  Tensor key_samples;    // [K] int32; the same tensor in self-attention
  int64_t longest =
      0;  // the queries that a sample can have. It stands for Q and K in the bias and in dropout.
  double mean_keys = 0;  // the length of a typical row's sample of keys, for the cost alone

  explicit operator bool() const { return static_cast<bool>(query_samples); }
};

// A key is hidden if any of the masks hides it. A query that sees no key gives zeros.
struct AttentionInputs {
  Tensor q;  // [B * Q, H * d]
  Tensor k;  // [B * K, kv_heads * d]; query head h reads head h / (H / kv_heads)
  Tensor v;
  int64_t batch = 1;
  int64_t heads = 1;
  float scale = 1;
  bool causal = false;  // hides keys after the query; needs Q = K
  Tensor key_lengths;   // [B] int32, optional: hides keys from this index on
  Tensor segments;  // [B * Q] int32, optional, never falling in a sample: hides other segments; needs Q = K
  Tensor hidden_keys;  // [Q, K] or [B * Q, K] bytes, optional: non-zero hides
  Tensor bias;         // [H, Q + K - 1], optional: entry key - query + Q - 1 is added to the scaled score
  // On the probabilities, as a matrix [B * H * Q, K]; it lists no samples. cuDNN and the tensor-core kernels
  // draw masks of their own from the same key, so this is the one random choice that differs between devices.
  Dropout dropout;
  int64_t window = 0;  // above 0, hides keys that far from the query or further, either way; needs Q = K
  Packing packing;     // optional; not with key_lengths, segments or hidden_keys
  bool factored_draws = false;  // makes the CPU draw the tensor-core kernels' mask, to check them

  int64_t queries() const { return q.rows / batch; }
  int64_t keys() const { return k.rows / batch; }
  int64_t longest() const { return packing ? packing.longest : queries(); }
  int64_t head_dim() const { return q.cols / heads; }
  int64_t kv_heads() const { return k.cols / head_dim(); }
};

// out = dropout(softmax(scale * q k^T + bias)) v
struct Attention {
  AttentionInputs in;
  CastOut out;   // [B * Q, H * d]; the wide form is needed, and there are no column sums
  Tensor stats;  // [B * H, Q] FP32: the log of each softmax's denominator

  // From the wide form to the others.
  Cast cast() const;
  Cost check() const;
  std::string label() const;
};

struct AttentionGrad {
  AttentionInputs in;
  Tensor out;
  Tensor stats;
  Tensor dout;
  Tensor dq;
  Tensor dk;
  Tensor dv;
  Tensor dbias;  // like the bias, but FP32; optional, and added to
  // Lets a device keep the running sum of dq in 16 bits, for a reader that rounds it to FP8 anyway.
  bool coarse_dq = false;
  bool deterministic = false;  // as the device is; it takes more scratch

  Cost check() const;
  std::string label() const;
};

// The backward pass, then the cast of a matrix whose last columns are dk and dv. A device may leave those
// two unwritten, and dq and dk as attention gave them.
struct AttentionGradCast {
  AttentionGrad grad;
  Cast cast;
  Rotate rotate;  // if it has an x, it turns dq and dk back between the two
  HeadNorm norm;  // if it has an x too, that step is a NormRotateGrad

  Cost check() const;
  std::string label() const;
};

// bias[h, i] = table[buckets[i], h]
struct RelativeBias {
  Tensor table;    // [bucket count, H]
  Tensor buckets;  // [Q + K - 1] int32
  Tensor bias;     // [H, Q + K - 1]

  Cost check() const;
  std::string label() const;
};

struct RelativeBiasGrad {
  Tensor dbias;  // FP32
  Tensor buckets;
  Tensor dtable;  // FP32; added to

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
