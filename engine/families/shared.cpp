#include "engine/families/shared.h"

#include "engine/io/json.h"

namespace quaver::families {
namespace {

HubKeys size_keys_but_heads(const Sizes& sizes) {
  return {size_key("vocab_size", &ModelSpec::vocab, sizes.vocab),
          layers_key("num_hidden_layers", sizes.layers),
          size_key("max_position_embeddings", &ModelSpec::max_positions, sizes.positions),
          size_key("hidden_size", &LayerSpec::hidden, sizes.hidden),
          size_key("intermediate_size", &LayerSpec::ffn, sizes.ffn)};
}

HubKey grouped_heads_key(const Sizes& sizes) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            LayerSpec& layer = model.layer;
            const auto read = [&](const char* name, int64_t if_absent, int64_t if_null) {
              return size_or(config[name], config.has(name) || if_absent == 0 ? if_null : if_absent);
            };
            layer.heads = size_or(config["num_attention_heads"], sizes.heads);
            layer.kv_heads = read("num_key_value_heads", sizes.kv_heads, layer.heads);
            layer.head_dim = read("head_dim", sizes.head_dim, layer.hidden / layer.heads);
          },
          [](const ModelSpec& model, Json& config) {
            config.update({{"num_attention_heads", model.layer.heads},
                           {"num_key_value_heads", model.layer.kv_heads},
                           {"head_dim", model.layer.head_dim}});
          }};
}

}  // namespace

HubKeys usual_size_keys(const Sizes& sizes) {
  return joined(size_keys_but_heads(sizes), {equal_heads_key("num_attention_heads", sizes.heads)});
}

void use_gated_rms_blocks(LayerSpec& layer, Activation activation) {
  layer.norm = NormKind::rms;
  layer.norm_eps = 1e-6F;
  layer.activation = activation;
  layer.gated = true;
  layer.norm_bias = layer.qkv_bias = layer.out_bias = layer.mlp_bias = false;
}

Family rotary_decoder(const char* name, const char* architecture, const Sizes& sizes,
                      const char* activation_name) {
  ModelSpec model{.positions = Positions::rotary, .tied = false};
  use_gated_rms_blocks(model.layer, Activation::silu);
  return {.name = name,
          .defaults = model,
          .hub_type = name,
          .architecture = architecture,
          .hub_keys = joined(
              size_keys_but_heads(sizes),
              {grouped_heads_key(sizes), activation_key(activation_name, "gelu_pytorch_tanh"),
               epsilon_key("rms_norm_eps"), dropout_key("attention_dropout", &LayerSpec::attention_dropout),
               refused_key("rope_interleaved")}),
          .hub_modules = [](const ModelSpec&) { return rotary_decoder_modules(); },
          .prefixes = {"model."},
          .unused = {"*rotary_emb.inv_freq"}};
}

HubModules rotary_decoder_modules(HubModules own) {
  const HubModules usual = {
      {"embedding.tokens", {"model.embed_tokens"}},
      {"layers.#.attention.norm", {"model.layers.#.input_layernorm"}},
      {"layers.#.attention.q", {"model.layers.#.self_attn.q_proj"}},
      {"layers.#.attention.k", {"model.layers.#.self_attn.k_proj"}},
      {"layers.#.attention.v", {"model.layers.#.self_attn.v_proj"}},
      {"layers.#.attention.q_norm", {"model.layers.#.self_attn.q_norm"}},
      {"layers.#.attention.k_norm", {"model.layers.#.self_attn.k_norm"}},
      {"layers.#.attention.out", {"model.layers.#.self_attn.o_proj"}},
      {"layers.#.mlp.norm", {"model.layers.#.post_attention_layernorm"}},
      {"layers.#.attention.branch_norm", {"model.layers.#.post_attention_layernorm"}},
      {"layers.#.mlp.branch_norm", {"model.layers.#.post_feedforward_layernorm"}},
      {"layers.#.mlp.gate", {"model.layers.#.mlp.gate_proj"}},
      {"layers.#.mlp.up", {"model.layers.#.mlp.up_proj"}},
      {"layers.#.mlp.down", {"model.layers.#.mlp.down_proj"}},
      {"norm", {"model.norm"}},
      {"head", {"lm_head"}},
      {"head.classifier", {"score"}},
  };
  return joined(std::move(own), usual);
}

HubKey attention_bias_key() {
  return flag_key("attention_bias", {&LayerSpec::qkv_bias, &LayerSpec::out_bias});
}

ModelSpec post_norm_encoder() {
  return {.task = Task::masked_tokens,
          .layer = {.norm_eps = 1e-12F,
                    .activation = Activation::gelu_erf,
                    .residual_post_norm = true,
                    .output_norm = true,
                    .mask = MaskType::padding,
                    .scaled_output_init = false},
          .embedding_norm = true,
          .head_bias = true};
}

HubKeys post_norm_encoder_keys(int64_t vocab) {
  HubKey token_types = size_key("type_vocab_size", &ModelSpec::token_types, 2);
  token_types.write = [](const ModelSpec& model, Json& config) {
    config["type_vocab_size"] = model.token_types > 0 ? model.token_types : 1;
  };
  return joined(
      usual_size_keys(
          {.vocab = vocab, .layers = 12, .hidden = 768, .heads = 12, .ffn = 3072, .positions = 512}),
      {refused_key("is_decoder"), refused_key("position_embedding_type", "absolute"), token_types,
       activation_key("hidden_act"), epsilon_key("layer_norm_eps"),
       dropout_key("hidden_dropout_prob", &LayerSpec::dropout),
       dropout_key("attention_probs_dropout_prob", &LayerSpec::attention_dropout)});
}

HubModules post_norm_encoder_modules(const std::string& prefix) {
  return {
      {"embedding.tokens", {prefix + "embeddings.word_embeddings"}},
      {"embedding.positions", {prefix + "embeddings.position_embeddings"}},
      {"embedding.token_types", {prefix + "embeddings.token_type_embeddings"}},
      {"embedding.norm", {prefix + "embeddings.LayerNorm"}},
      {"layers.#.attention.q", {prefix + "encoder.layer.#.attention.self.query"}},
      {"layers.#.attention.k", {prefix + "encoder.layer.#.attention.self.key"}},
      {"layers.#.attention.v", {prefix + "encoder.layer.#.attention.self.value"}},
      {"layers.#.attention.out", {prefix + "encoder.layer.#.attention.output.dense"}},
      {"layers.#.mlp.norm", {prefix + "encoder.layer.#.attention.output.LayerNorm"}},
      {"layers.#.mlp.up", {prefix + "encoder.layer.#.intermediate.dense"}},
      {"layers.#.mlp.down", {prefix + "encoder.layer.#.output.dense"}},
      {"layers.#.output_norm", {prefix + "encoder.layer.#.output.LayerNorm"}},
  };
}

HubModule twin_head_bias(const ModelSpec& model, const std::string& head) {
  if (model.tied) return {"head.bias", {head + ".bias", head + ".decoder.bias"}};
  return {"head.bias", {head + ".decoder.bias", head + ".bias"}, HubModule::every_name};
}

}  // namespace quaver::families
