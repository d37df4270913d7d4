#pragma once

#include "kernels/kinds.h"

namespace quaver {

// Which keys self-attention hides. `padding` and `arbitrary` are bidirectional.
enum class MaskType : uint8_t { none, causal, padding, arbitrary };

// `selective` recomputes each MLP's inner tensors in backward, and `full` attention's too.
enum class Recompute : uint8_t { none, selective, full };

// The shape and options of a TransformerLayer.
struct LayerSpec {
  int64_t hidden = 768;
  int64_t heads = 12;
  int64_t kv_heads = 12;
  int64_t head_dim = 64;
  int64_t ffn = 3072;

  NormKind norm = NormKind::layer;
  float norm_eps = 1e-5F;
  Activation activation = Activation::gelu_tanh;
  bool gated = false;  // down(activation(gate) * up)

  bool norm_bias = true;
  bool qkv_bias = true;
  bool out_bias = true;
  bool mlp_bias = true;

  bool residual_post_norm = false;  // the residual leaves after each norm instead of before it
  bool output_norm = false;         // a norm ends the layer, and none starts it
  bool fuse_qkv_params = false;     // one named tensor instead of q, k and v; results are the same
  bool scale_attention = true;      // divide scores by sqrt(head_dim)
  MaskType mask = MaskType::causal;

  float dropout = 0;  // on each branch, and on the embeddings
  float attention_dropout = 0;
  float activation_dropout = 0;
  float drop_path = 0;

  float init_std = 0.02F;
  bool scaled_output_init = true;  // projections into the residual use init_std / sqrt(2 * layers)
};

}  // namespace quaver
