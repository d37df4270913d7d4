#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"
#include "engine/io/json.h"

namespace quaver::families {
namespace {

// A query sees half of local_attention to either side.
HubKey local_attention_key() {
  return {[](const JsonValue& config, ModelSpec& model) {
            const JsonValue width = config["local_attention"];
            model.window = (width ? width.integer(2, 1 << 24) : 128) / 2 + 1;
            const int64_t period = size_or(config["global_attn_every_n_layers"], 3);
            read_window_layers(config, model, [&](int64_t index) { return index % period != 0; });
          },
          [](const ModelSpec& model, Json& config) {
            config["local_attention"] = 2 * (model.window - 1);
            config["global_attn_every_n_layers"] = model.window_layers.size();
            write_window_layers(model, config);
          }};
}

// Our head's dense layer has the MLP's bias and activation.
HubKey transform_key() {
  return {[](const JsonValue& config, const ModelSpec& model) {
            if (config["classifier_bias"].boolean_or(false) != model.layer.mlp_bias)
              config["classifier_bias"].fail("a value other than mlp_bias's is not supported");
            const JsonValue activation = config["classifier_activation"];
            if (activation_named(activation.string_or("gelu"), activation) != model.layer.activation)
              activation.fail("a value other than hidden_activation's is not supported");
          },
          [](const ModelSpec& model, Json& config) {
            config["classifier_bias"] = model.layer.mlp_bias;
            config["classifier_activation"] = hub_name_of(model.layer.activation);
          }};
}

HubKey pooling_key() {
  return {[](const JsonValue& config, ModelSpec& model) {
            const std::string pooling = config["classifier_pooling"].string_or("cls");
            if (pooling != "cls" && pooling != "mean") refuse(config["classifier_pooling"]);
            model.mean_pooling = pooling == "mean";
          },
          [](const ModelSpec& model, Json& config) {
            config["classifier_pooling"] = model.mean_pooling ? "mean" : "cls";
          }};
}

// This spelling would scale the windowed layers' table too.
HubKey unscaled_key() { return refused_key("rope_scaling"); }

HubModules modernbert_modules(const ModelSpec& /*model*/) {
  return {
      {"embedding.tokens", {"model.embeddings.tok_embeddings"}},
      {"embedding.norm", {"model.embeddings.norm"}},
      {"layers.#.attention.norm", {"model.layers.#.attn_norm"}},
      {"layers.#.attention.q", {"model.layers.#.attn.Wqkv"}},
      {"layers.#.attention.k", {"model.layers.#.attn.Wqkv"}},
      {"layers.#.attention.v", {"model.layers.#.attn.Wqkv"}},
      {"layers.#.attention.out", {"model.layers.#.attn.Wo"}},
      {"layers.#.mlp.norm", {"model.layers.#.mlp_norm"}},
      {"layers.#.mlp.gate", {"model.layers.#.mlp.Wi"}},
      {"layers.#.mlp.up", {"model.layers.#.mlp.Wi"}},
      {"layers.#.mlp.down", {"model.layers.#.mlp.Wo"}},
      {"norm", {"model.final_norm"}},
      {"head.transform.dense", {"head.dense"}},
      {"head.transform.norm", {"head.norm"}},
      {"head", {"decoder"}},
      {"head.classifier", {"classifier"}},
  };
}

}  // namespace

Family modernbert_family() {
  const ModelSpec model{.task = Task::masked_tokens,
                        .layer = {.activation = Activation::gelu_erf,
                                  .gated = true,
                                  .norm_bias = false,
                                  .qkv_bias = false,
                                  .out_bias = false,
                                  .mlp_bias = false,
                                  .mask = MaskType::padding},
                        .window = 65,
                        .window_layers = {false, true, true},
                        .positions = Positions::rotary,
                        .rope = {.theta = 160000},
                        .window_rope_theta = 10000,
                        .embedding_norm = true,
                        .head_bias = true,
                        .pooler = Pooler::transform};
  const HubKeys own = {activation_key("hidden_activation"),
                       epsilon_key("norm_eps"),
                       flag_key("norm_bias", {&LayerSpec::norm_bias}),
                       attention_bias_key(),
                       flag_key("mlp_bias", {&LayerSpec::mlp_bias}),
                       flag_key("decoder_bias", {&ModelSpec::head_bias}),
                       transform_key(),
                       pooling_key(),
                       local_attention_key(),
                       two_ropes_key("global_rope_theta", "local_rope_theta"),
                       unscaled_key(),
                       dropout_key("embedding_dropout", &LayerSpec::dropout),
                       dropout_key("mlp_dropout", &LayerSpec::activation_dropout),
                       dropout_key("attention_dropout", &LayerSpec::attention_dropout)};
  return {.name = "modernbert",
          .defaults = model,
          .hub_type = "modernbert",
          .architecture = "ModernBertForMaskedLM",
          .hub_keys = joined(
              usual_size_keys(
                  {.vocab = 50368, .layers = 22, .hidden = 768, .heads = 12, .ffn = 1152, .positions = 8192}),
              own),
          .hub_modules = modernbert_modules,
          .prefixes = {"model."}};
}

}  // namespace quaver::families
