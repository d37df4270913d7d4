#include <fmt/core.h>

#include <algorithm>

#include "engine/hub/activation_names.h"
#include "engine/hub/hub_config.h"
#include "engine/io/json.h"

namespace quaver {
namespace {

std::string name_of(Activation activation) {
  const auto is_it = [&](const auto& entry) { return entry.second == activation; };
  return std::string(std::ranges::find_if(kHubActivations, is_it)->first);
}

// 1e-05, where widening would give 9.999999747378752e-06.
double as_typed(float value) { return std::stod(fmt::format("{}", value)); }

Json gpt2_config(const ModelSpec& model) {
  const LayerSpec& layer = model.layer;
  return {{"model_type", "gpt2"},
          {"architectures", {"GPT2LMHeadModel"}},
          {"n_layer", model.layers},
          {"n_positions", model.max_positions},
          {"n_embd", layer.hidden},
          {"n_head", layer.heads},
          {"n_inner", layer.ffn},
          {"activation_function", name_of(layer.activation)},
          {"layer_norm_epsilon", as_typed(layer.norm_eps)},
          {"scale_attn_weights", layer.scale_attention},
          {"embd_pdrop", as_typed(layer.dropout)},
          {"resid_pdrop", as_typed(layer.dropout)},
          {"attn_pdrop", as_typed(layer.attention_dropout)}};
}

// The keys that BERT and Llama spell alike.
Json with_usual_shape(const ModelSpec& model, Json config) {
  config.update({{"num_hidden_layers", model.layers},
                 {"max_position_embeddings", model.max_positions},
                 {"hidden_size", model.layer.hidden},
                 {"num_attention_heads", model.layer.heads},
                 {"intermediate_size", model.layer.ffn},
                 {"hidden_act", name_of(model.layer.activation)}});
  return config;
}

Json bert_config(const ModelSpec& model) {
  const LayerSpec& layer = model.layer;
  return with_usual_shape(model, {{"model_type", "bert"},
                                  {"architectures", {"BertForMaskedLM"}},
                                  {"type_vocab_size", std::max<int64_t>(model.token_types, 1)},
                                  {"layer_norm_eps", as_typed(layer.norm_eps)},
                                  {"hidden_dropout_prob", as_typed(layer.dropout)},
                                  {"attention_probs_dropout_prob", as_typed(layer.attention_dropout)}});
}

Json t5_config(const ModelSpec& model, int32_t start_token) {
  const LayerSpec& layer = model.layer;
  std::string mlp = (layer.gated ? "gated-" : "") + name_of(layer.activation);
  // "gated-gelu" stands for the tanh form, so the erf form needs its other name.
  if (mlp == "gated-gelu") mlp = "gated-gelu_python";
  if (mlp == "gated-gelu_new") mlp = "gated-gelu";
  return {{"model_type", "t5"},
          {"architectures", {"T5ForConditionalGeneration"}},
          {"is_encoder_decoder", true},
          {"decoder_start_token_id", start_token},
          {"num_layers", model.layers},
          {"num_decoder_layers", model.decoder_layers},
          {"n_positions", model.max_positions},
          {"relative_attention_num_buckets", model.relative_buckets},
          {"relative_attention_max_distance", model.relative_max_distance},
          {"d_model", layer.hidden},
          {"num_heads", layer.heads},
          {"d_kv", layer.head_dim},
          {"d_ff", layer.ffn},
          {"feed_forward_proj", mlp},
          {"layer_norm_epsilon", as_typed(layer.norm_eps)},
          {"dropout_rate", as_typed(layer.dropout)}};
}

// In the spelling that every version of `transformers` reads.
Json rope_scaling(const RopeSpec& rope) {
  if (rope.scaling == RopeScaling::none) return nullptr;
  if (rope.scaling != RopeScaling::banded) {
    return {{"rope_type", rope.scaling == RopeScaling::linear ? "linear" : "dynamic"},
            {"factor", rope.factor}};
  }
  return {{"rope_type", "llama3"},
          {"factor", rope.factor},
          {"low_freq_factor", rope.low_freq_factor},
          {"high_freq_factor", rope.high_freq_factor},
          {"original_max_position_embeddings", rope.original_positions}};
}

Json llama_like_config(const ModelSpec& model) {
  const LayerSpec& layer = model.layer;
  Json config = with_usual_shape(model, {{"num_key_value_heads", layer.kv_heads},
                                         {"head_dim", layer.head_dim},
                                         {"rms_norm_eps", as_typed(layer.norm_eps)},
                                         {"rope_theta", model.rope.theta},
                                         {"rope_scaling", rope_scaling(model.rope)},
                                         {"attention_dropout", as_typed(layer.attention_dropout)}});
  if (model.family == Family::qwen2) {
    config.update({{"model_type", "qwen2"}, {"architectures", {"Qwen2ForCausalLM"}}});
  } else {
    config.update({{"model_type", "llama"},
                   {"architectures", {"LlamaForCausalLM"}},
                   {"attention_bias", layer.qkv_bias || layer.out_bias},
                   {"mlp_bias", layer.mlp_bias}});
  }
  return config;
}

Json family_config(const ModelSpec& model, const SpecialTokens& special) {
  if (model.family == Family::gpt) return gpt2_config(model);
  if (model.family == Family::bert) return bert_config(model);
  if (model.family == Family::t5) return t5_config(model, special.pad.value_or(0));
  return llama_like_config(model);
}

}  // namespace

std::string hub_config_text(const ModelSpec& model, const SpecialTokens& special, DType dtype) {
  const auto id_or_null = [&](std::optional<int32_t> id) {
    return id && *id < model.vocab ? Json(*id) : Json();
  };
  const char* type_name = dtype == DType::f32 ? "float32" : (dtype == DType::bf16 ? "bfloat16" : "float16");
  Json config = family_config(model, special);
  config.update(
      {{"vocab_size", model.vocab},
       {"tie_word_embeddings", model.tied},
       {"torch_dtype", type_name},
       {"bos_token_id", id_or_null(special.bos)},
       {"eos_token_id", id_or_null(special.eos)},
       {"pad_token_id", id_or_null(model.family == Family::t5 ? special.pad.value_or(0) : special.pad)}});
  return config.dump(2) + '\n';
}

}  // namespace quaver
