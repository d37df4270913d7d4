#include "layers/models/model_spec.h"

namespace quaver {
namespace {

void use_gated_rms_blocks(LayerSpec& layer, Activation activation) {
  layer.norm = NormKind::rms;
  layer.norm_eps = 1e-6F;
  layer.activation = activation;
  layer.gated = true;
  layer.norm_bias = layer.qkv_bias = layer.out_bias = layer.mlp_bias = false;
}

}  // namespace

LayerPlan ModelSpec::layer_at(int64_t /*index*/) const {
  return {layer, positions == Positions::rotary ? std::optional(rope) : std::nullopt};
}

float ModelSpec::token_std() const {
  if (embedding_std > 0) return embedding_std;
  return tied && shrinks_tied_output ? 1 : layer.init_std;  // the shrinking suits a unit deviation
}

ModelSpec family_defaults(Family family) {
  ModelSpec model;
  model.family = family;
  LayerSpec& layer = model.layer;
  switch (family) {
    case Family::gpt: break;
    case Family::bert:
      model.task = Task::masked_tokens;
      model.embedding_norm = model.head_bias = true;
      layer.norm_eps = 1e-12F;
      layer.activation = Activation::gelu_erf;
      layer.residual_post_norm = layer.output_norm = true;
      layer.scaled_output_init = false;
      layer.mask = MaskType::padding;
      model.token_types = 2;
      break;
    case Family::t5:
      use_gated_rms_blocks(layer, Activation::gelu_tanh);
      model.task = Task::hidden_spans;
      model.output_dropout = model.shrinks_tied_output = true;
      layer.scale_attention = false;
      layer.mask = MaskType::padding;
      model.decoder_layers = model.layers;
      model.positions = Positions::relative;
      model.tied = false;
      break;
    case Family::llama:
    case Family::internlm:
    case Family::qwen2:
      use_gated_rms_blocks(layer, Activation::silu);
      layer.qkv_bias = family != Family::llama;
      layer.out_bias = family == Family::internlm;
      model.positions = Positions::rotary;
      model.tied = false;
      break;
  }
  layer.ffn = default_ffn(family, layer.hidden);
  return model;
}

int64_t default_ffn(Family family, int64_t hidden) {
  if (family == Family::gpt || family == Family::bert) return 4 * hidden;
  // A gated MLP has three matrices, so two thirds of the width keeps the parameter count.
  return round_up(8 * hidden / 3, hidden >= 1024 ? 256 : 64);
}

}  // namespace quaver
