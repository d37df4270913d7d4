#pragma once

#include <cmath>

#include "kernels/kinds.h"

namespace quaver {

// Which keys self-attention hides. `padding` and `arbitrary` are bidirectional.
enum class MaskType : uint8_t { none, causal, padding, arbitrary };

// `selective` recomputes each MLP's inner tensors in backward, and `full` attention's too.
enum class Recompute : uint8_t { none, selective, full };

// How a new matrix's deviation is found: it is `init_std`, or 1 / sqrt(inputs).
enum class Init : uint8_t { normal, fan_in };

// The shape and options of a TransformerLayer.
struct LayerSpec {
  int64_t hidden = 768;
  int64_t heads = 12;
  int64_t kv_heads = 12;
  int64_t head_dim = 64;
  int64_t ffn = 3072;

  NormKind norm = NormKind::layer;
  float norm_eps = 1e-5F;
  bool norm_offset = false;    // a norm multiplies by 1 + its weight, which starts at 0
  bool qk_norm = false;        // an RMS norm of each head of the queries and keys
  bool qk_norm_whole = false;  // of all heads together instead
  Activation activation = Activation::gelu_tanh;
  bool gated = false;  // down(activation(gate) * up)

  bool norm_bias = true;
  bool qkv_bias = true;
  bool out_bias = true;
  bool mlp_bias = true;

  bool residual_post_norm = false;   // the residual leaves after each norm instead of before it
  bool output_norm = false;          // a norm ends the layer, and none starts it
  bool attention_input_norm = true;  // if false, attention reads the stream as it is
  bool mlp_input_norm = true;
  bool branch_norm = false;        // a norm on each branch's output, before it is added
  bool parallel_branches = false;  // the MLP reads the layer's input, not attention's result
  bool fuse_qkv_params = false;    // one named tensor instead of q, k and v; results are the same
  bool scale_attention = true;     // divide scores by sqrt(head_dim)
  int64_t score_width = 0;         // stands in for head_dim there, if above 0
  MaskType mask = MaskType::causal;

  float dropout = 0;  // on each branch, and on the embeddings
  float attention_dropout = 0;
  float activation_dropout = 0;
  float drop_path = 0;

  Init init = Init::normal;
  float init_std = 0.02F;
  bool scaled_output_init = true;  // projections into the residual start sqrt(2 * layers) times smaller
  bool zero_outputs = false;       // or at zero

  // The deviation of a new matrix.
  float matrix_std(int64_t inputs) const {
    return init == Init::fan_in ? 1 / std::sqrt(static_cast<float>(inputs)) : init_std;
  }
};

}  // namespace quaver
