#include "engine/families/list.h"
#include "engine/families/shared.h"
#include "engine/io/json.h"

namespace quaver::families {
namespace {

void use_first_version(ModelSpec& model) {
  model.layer.activation = Activation::relu;
  model.layer.gated = false;
  model.tied = true;
}

// Our decoder starts with the padding token, as every published one does.
HubKey start_token_key() {
  return {[](const JsonValue& config, const ModelSpec& /*model*/) {
            const JsonValue start = config["decoder_start_token_id"];
            if (start && start.number() != config["pad_token_id"].number_or(0)) refuse(start);
          },
          [](const ModelSpec& /*model*/, Json& config) {
            if (config["pad_token_id"].is_null()) config["pad_token_id"] = 0;
            config.update({{"decoder_start_token_id", config["pad_token_id"]}, {"is_encoder_decoder", true}});
          }};
}

// "gated-gelu" stands for the tanh form, so the gated erf form goes by its other name.
HubKey feed_forward_key() {
  return {[](const JsonValue& config, ModelSpec& model) {
            constexpr std::string_view kGated = "gated-";
            const JsonValue stated = config["feed_forward_proj"];
            std::string mlp = stated.string_or("relu");
            if (mlp == "gated-gelu") mlp = "gated-gelu_new";
            model.layer.gated = mlp.starts_with(kGated);
            model.layer.activation =
                activation_named(mlp.substr(model.layer.gated ? kGated.size() : 0), stated);
            activation_key("dense_act_fn").read(config, model);
          },
          [](const ModelSpec& model, Json& config) {
            std::string mlp = (model.layer.gated ? "gated-" : "") + hub_name_of(model.layer.activation);
            if (mlp == "gated-gelu") mlp = "gated-gelu_python";
            if (mlp == "gated-gelu_new") mlp = "gated-gelu";
            config["feed_forward_proj"] = mlp;
          }};
}

// Tying also scales the decoder's output. `transformers` 5 calls every model tied, and says that instead.
HubKey tying_key() {
  return {.read = [](const JsonValue& config, ModelSpec& model) {
    model.tied = config["scale_decoder_outputs"].boolean_or(config["tie_word_embeddings"].boolean_or(true));
  }};
}

HubModules t5_modules(const ModelSpec& model) {
  HubModules modules = {{"embedding.tokens", {"shared", "encoder.embed_tokens", "decoder.embed_tokens"}},
                        {"head", {"lm_head"}}};
  for (const std::string stack : {"encoder.", "decoder."}) {
    const auto add = [&](const std::string& ours, const std::string& theirs) {
      modules.push_back({stack + ours, {stack + theirs}});
    };
    const auto add_attention = [&](const std::string& ours, const std::string& block,
                                   const std::string& theirs) {
      add(ours + "norm", block + "layer_norm");
      for (const char* letter : {"q", "k", "v"}) add(ours + letter, block + theirs + letter);
      add(ours + "out", block + theirs + "o");
    };
    add("relative_bias", "block.0.layer.0.SelfAttention.relative_attention_bias");
    add_attention("layers.#.attention.", "block.#.layer.0.", "SelfAttention.");
    add_attention("layers.#.cross_attention.", "block.#.layer.1.", "EncDecAttention.");
    const std::string mlp = stack == "decoder." ? "block.#.layer.2." : "block.#.layer.1.";
    add("layers.#.mlp.norm", mlp + "layer_norm");
    add("layers.#.mlp.gate", mlp + "DenseReluDense.wi_0");
    add("layers.#.mlp.up", mlp + (model.layer.gated ? "DenseReluDense.wi_1" : "DenseReluDense.wi"));
    add("layers.#.mlp.down", mlp + "DenseReluDense.wo");
    add("norm", "final_layer_norm");
  }
  return modules;
}

}  // namespace

Family t5_family() {
  ModelSpec model{.task = Task::hidden_spans,
                  .decoder_layers = 12,
                  .layer = {.scale_attention = false, .mask = MaskType::padding},
                  .positions = Positions::relative,
                  .output_dropout = true,
                  .tied = false,
                  .shrinks_tied_output = true};
  use_gated_rms_blocks(model.layer, Activation::gelu_tanh);
  return {.name = "t5",
          .defaults = model,
          .versions = {{"v1.0", use_first_version}, {"v1.1", [](ModelSpec&) {}}},
          .hub_type = "t5",
          .architecture = "T5ForConditionalGeneration",
          .hub_keys = {start_token_key(),
                       size_key("vocab_size", &ModelSpec::vocab, 32128),
                       layers_key("num_layers", 6),
                       size_key("num_decoder_layers", &ModelSpec::decoder_layers,
                                [](const ModelSpec& read) { return read.layers; }),
                       size_key("n_positions", &ModelSpec::max_positions, 512),
                       size_key("relative_attention_num_buckets", &ModelSpec::relative_buckets, 32),
                       size_key("relative_attention_max_distance", &ModelSpec::relative_max_distance, 128),
                       size_key("d_model", &LayerSpec::hidden, 512),
                       size_key("num_heads", &LayerSpec::heads, 8),
                       {.read = size_key("num_heads", &LayerSpec::kv_heads, 8).read},
                       size_key("d_kv", &LayerSpec::head_dim, 64),
                       size_key("d_ff", &LayerSpec::ffn, 2048),
                       epsilon_key("layer_norm_epsilon"),
                       feed_forward_key(),
                       tying_key(),
                       dropout_key("dropout_rate", &LayerSpec::dropout)},
          .hub_modules = t5_modules,
          .unused = {"*.EncDecAttention.relative_attention_bias.weight"}};
}

}  // namespace quaver::families
