#pragma once

#include "kernels/ops/casts.h"

// Attention and its position encodings. B samples have Q queries and K keys, in H heads of width d.
namespace quaver {

constexpr int64_t kWidestHead = 256;

// Rotary embedding, in place: in every head, the pair (i, i + d/2) turns by the row's i-th angle.
struct Rotate {
  Tensor x;          // [N, heads * d]
  Tensor angles;     // [positions, d] FP32: d/2 cosines, then d/2 sines
  Tensor positions;  // [N] int32; if absent, a row's position is its index modulo `sequence`
  int64_t sequence = 1;
  bool inverse = false;  // turns back, which is also the gradient

  Cost check() const;
  std::string label() const;
};

// The rotation of the first columns of `cast.x`, then the cast. A device may leave x itself unturned.
struct RotateCast {
  Rotate rotate;
  Cast cast;

  Cost check() const;
  std::string label() const;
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
  Tensor segments;      // [B * Q] int32, optional: hides keys of other segments; needs Q = K
  Tensor hidden_keys;   // [Q, K] or [B * Q, K] bytes, optional: non-zero hides
  Tensor bias;          // [H, Q + K - 1], optional: entry key - query + Q - 1 is added to the scaled score
  // On the probabilities, as a matrix [B * H * Q, K]. cuDNN draws its own mask from the same key, so
  // this is the one random choice that differs between devices.
  Dropout dropout;

  int64_t queries() const { return q.rows / batch; }
  int64_t keys() const { return k.rows / batch; }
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
// two unwritten, and dq unturned.
struct AttentionGradCast {
  AttentionGrad grad;
  Cast cast;
  Rotate rotate;  // if it has an x, it turns dq and dk back between the two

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
