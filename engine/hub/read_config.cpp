#include <algorithm>

#include "engine/hub/activation_names.h"
#include "engine/hub/hub_config.h"
#include "engine/hub/model_folder.h"
#include "engine/io/file.h"

// An absent key has the default of its class in `transformers`.
namespace quaver {
namespace {

int64_t size_or(const JsonValue& json, int64_t fallback) {
  return json ? json.integer(1, 1 << 24) : fallback;
}

float epsilon_or(const JsonValue& json, double fallback) {
  const double value = json.number_or(fallback);
  if (value <= 0 || value > 1)
    json.fail(fmt::format("expected a number above 0 and up to 1, found {}", value));
  return static_cast<float>(value);
}

[[noreturn]] void refuse(const JsonValue& option) {
  option.fail(fmt::format("{:.100} is not supported", option.dump()));
}

void refuse_if_set(const JsonValue& flag) {
  if (flag.boolean_or(false)) refuse(flag);
}

Activation activation_named(std::string_view name, const JsonValue& place) {
  for (const auto& [known, activation] : kHubActivations) {
    if (known == name) return activation;
  }
  refuse(place);
}

Activation activation_or(const JsonValue& json, std::string_view fallback) {
  return activation_named(json.string_or(fallback), json);
}

// For the families whose heads share the hidden width among them.
void set_width(LayerSpec& layer, const JsonValue& hidden, const JsonValue& heads) {
  layer.hidden = size_or(hidden, layer.hidden);
  layer.heads = layer.kv_heads = size_or(heads, layer.heads);
  if (layer.hidden % layer.heads != 0) {
    heads.fail(fmt::format("{} heads do not divide a width of {}", layer.heads, layer.hidden));
  }
  layer.head_dim = layer.hidden / layer.heads;
}

ModelSpec read_gpt2(const JsonValue& json) {
  refuse_if_set(json["scale_attn_by_inverse_layer_idx"]);
  ModelSpec model = family_defaults(Family::gpt);
  LayerSpec& layer = model.layer;
  model.vocab = size_or(json["vocab_size"], 50257);
  model.layers = size_or(json["n_layer"], 12);
  model.max_positions = size_or(json["n_positions"], 1024);
  set_width(layer, json["n_embd"], json["n_head"]);
  layer.ffn = size_or(json["n_inner"], 4 * layer.hidden);
  layer.activation = activation_or(json["activation_function"], "gelu_new");
  layer.norm_eps = epsilon_or(json["layer_norm_epsilon"], 1e-5);
  layer.scale_attention = json["scale_attn_weights"].boolean_or(true);
  return model;
}

ModelSpec read_bert(const JsonValue& json) {
  refuse_if_set(json["is_decoder"]);
  if (json["position_embedding_type"].string_or("absolute") != "absolute")
    refuse(json["position_embedding_type"]);
  ModelSpec model = family_defaults(Family::bert);
  LayerSpec& layer = model.layer;
  model.vocab = size_or(json["vocab_size"], 30522);
  model.layers = size_or(json["num_hidden_layers"], 12);
  model.max_positions = size_or(json["max_position_embeddings"], 512);
  model.token_types = size_or(json["type_vocab_size"], 2);
  set_width(layer, json["hidden_size"], json["num_attention_heads"]);
  layer.ffn = size_or(json["intermediate_size"], 3072);
  layer.activation = activation_or(json["hidden_act"], "gelu");
  layer.norm_eps = epsilon_or(json["layer_norm_eps"], 1e-12);
  return model;
}

ModelSpec read_t5(const JsonValue& json) {
  // Quaver starts the decoder with the padding token, as every published T5 does.
  const JsonValue start = json["decoder_start_token_id"];
  if (start && start.number() != json["pad_token_id"].number_or(0)) refuse(start);
  ModelSpec model = family_defaults(Family::t5);
  LayerSpec& layer = model.layer;
  model.vocab = size_or(json["vocab_size"], 32128);
  model.layers = size_or(json["num_layers"], 6);
  model.decoder_layers = size_or(json["num_decoder_layers"], model.layers);
  model.max_positions = size_or(json["n_positions"], 512);
  model.relative_buckets = size_or(json["relative_attention_num_buckets"], 32);
  model.relative_max_distance = size_or(json["relative_attention_max_distance"], 128);
  layer.hidden = size_or(json["d_model"], 512);
  layer.heads = layer.kv_heads = size_or(json["num_heads"], 8);
  layer.head_dim = size_or(json["d_kv"], 64);
  layer.ffn = size_or(json["d_ff"], 2048);
  layer.norm_eps = epsilon_or(json["layer_norm_epsilon"], 1e-6);

  constexpr std::string_view kGated = "gated-";
  std::string mlp = json["feed_forward_proj"].string_or("relu");
  if (mlp == "gated-gelu") mlp = "gated-gelu_new";
  layer.gated = mlp.starts_with(kGated);
  layer.activation = activation_named(mlp.substr(layer.gated ? kGated.size() : 0), json["feed_forward_proj"]);
  if (json["dense_act_fn"]) layer.activation = activation_or(json["dense_act_fn"], "");
  return model;
}

// `transformers` 5 keeps all of this in rope_parameters. Earlier ones have rope_theta and rope_scaling.
RopeSpec read_rope(const JsonValue& json, int64_t max_positions) {
  const JsonValue scaling = json["rope_scaling"] ? json["rope_scaling"] : json["rope_parameters"];
  for (const JsonValue& share : {json["partial_rotary_factor"], scaling["partial_rotary_factor"]}) {
    if (share.number_or(1) != 1) refuse(share);
  }
  RopeSpec rope{.theta = scaling["rope_theta"].number_or(json["rope_theta"].number_or(10000))};
  const JsonValue type = scaling["rope_type"] ? scaling["rope_type"] : scaling["type"];
  const std::string name = type.string_or("default");
  if (name == "default") return rope;
  if (name != "linear" && name != "dynamic" && name != "llama3") refuse(type);
  rope.scaling = name == "linear" ? RopeScaling::linear : RopeScaling::dynamic;
  rope.factor = scaling["factor"].number();
  if (name != "llama3") return rope;
  rope.scaling = RopeScaling::banded;
  rope.low_freq_factor = scaling["low_freq_factor"].number();
  rope.high_freq_factor = scaling["high_freq_factor"].number();
  rope.original_positions = size_or(scaling["original_max_position_embeddings"], max_positions);
  return rope;
}

// InternLM's own spelling: {"base": 10000, "type": "origin" or "dynamic", "scaling_factor": 1}.
RopeSpec read_internlm_rope(const JsonValue& rotary) {
  RopeSpec rope{.theta = rotary["base"].number_or(10000)};
  const std::string type = rotary["type"].string_or("origin");
  if (type == "origin") return rope;
  if (type != "dynamic") refuse(rotary["type"]);
  rope.scaling = RopeScaling::dynamic;
  rope.factor = rotary["scaling_factor"].number_or(1);
  return rope;
}

ModelSpec read_llama_like(const JsonValue& json, Family family) {
  refuse_if_set(json["use_sliding_window"]);
  refuse_if_set(json["rope_interleaved"]);
  for (const JsonValue& type : json["layer_types"].elements()) {
    if (type.string() != "full_attention") refuse(type);
  }
  ModelSpec model = family_defaults(family);
  LayerSpec& layer = model.layer;
  const bool is_qwen = family == Family::qwen2;
  model.vocab = size_or(json["vocab_size"], is_qwen ? 151936 : (family == Family::llama ? 32000 : 103168));
  model.layers = size_or(json["num_hidden_layers"], 32);
  model.max_positions = size_or(json["max_position_embeddings"], is_qwen ? 32768 : 2048);
  layer.hidden = size_or(json["hidden_size"], 4096);
  layer.heads = size_or(json["num_attention_heads"], 32);
  layer.kv_heads = size_or(json["num_key_value_heads"], layer.heads);
  layer.head_dim = size_or(json["head_dim"], layer.hidden / layer.heads);
  layer.ffn = size_or(json["intermediate_size"], is_qwen ? 22016 : 11008);
  layer.activation = activation_or(json["hidden_act"], "silu");
  layer.norm_eps = epsilon_or(json["rms_norm_eps"], 1e-6);
  model.rope = read_rope(json, model.max_positions);
  if (family == Family::llama) {
    layer.qkv_bias = layer.out_bias = json["attention_bias"].boolean_or(false);
    layer.mlp_bias = json["mlp_bias"].boolean_or(false);
  } else if (family == Family::internlm) {
    layer.qkv_bias = layer.out_bias = json["bias"].boolean_or(true);
    if (json["rotary"]) model.rope = read_internlm_rope(json["rotary"]);
  }
  return model;
}

ModelSpec read_family(const JsonValue& json) {
  const std::string& type = json["model_type"].string();
  if (type == "gpt2") return read_gpt2(json);
  if (type == "bert") return read_bert(json);
  if (type == "t5") return read_t5(json);
  if (type == "llama") return read_llama_like(json, Family::llama);
  if (type == "internlm") return read_llama_like(json, Family::internlm);
  if (type == "qwen2") return read_llama_like(json, Family::qwen2);
  json["model_type"].fail(
      fmt::format("\"{:.100}\" is not supported; gpt2, bert, t5, llama, internlm and qwen2 are", type));
}

}  // namespace

JsonValue read_hub_config(const std::string& folder) {
  constexpr int64_t kMostBytes = 16 << 20;
  const std::filesystem::path path = std::filesystem::path(folder) / kHubConfigFile;
  return JsonValue::parse(read_whole_file(path, kMostBytes), path.string());
}

ModelSpec model_of_hub_config(const JsonValue& config) {
  if (config["quantization_config"])
    config["quantization_config"].fail("quantized weights are not supported");
  refuse_if_set(config["add_cross_attention"]);
  config["pruned_heads"].for_each_member([](const std::string&, const JsonValue& heads) { refuse(heads); });
  ModelSpec model = read_family(config);
  model.tied = config["tie_word_embeddings"].boolean_or(model.positions != Positions::rotary);
  // For T5, tying also scales the decoder's output. `transformers` 5 calls every T5 tied, and says this
  // instead.
  if (model.family == Family::t5) model.tied = config["scale_decoder_outputs"].boolean_or(model.tied);
  return model;
}

}  // namespace quaver
