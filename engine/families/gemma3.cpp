#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"
#include "engine/io/json.h"

namespace quaver::families {
namespace {

// All layers have the window but the last of each period.
HubKey periodic_window_key() {
  return {[](const JsonValue& config, ModelSpec& model) {
            model.window = size_or(config["sliding_window"], 4096);
            const int64_t period = size_or(config["sliding_window_pattern"], 6);
            read_window_layers(config, model, [&](int64_t index) { return (index + 1) % period != 0; });
          },
          [](const ModelSpec& model, Json& config) {
            config["sliding_window"] = model.window;
            config["sliding_window_pattern"] =
                model.window_layers.back() ? model.layers + 1 : std::ssize(model.window_layers);
            write_window_layers(model, config);
          }};
}

HubModules gemma3_modules(const ModelSpec& /*model*/) {
  return rotary_decoder_modules({{"layers.#.mlp.norm", {"model.layers.#.pre_feedforward_layernorm"}}});
}

}  // namespace

Family gemma3_family() {
  Family family = rotary_decoder("gemma3", "Gemma3ForCausalLM",
                                 {.vocab = 262208,
                                  .layers = 26,
                                  .hidden = 2304,
                                  .heads = 8,
                                  .kv_heads = 4,
                                  .head_dim = 256,
                                  .ffn = 9216,
                                  .positions = 131072},
                                 "hidden_activation");
  ModelSpec& model = family.defaults;
  model.layer.activation = Activation::gelu_tanh;
  model.layer.branch_norm = model.layer.qk_norm = model.layer.norm_offset = true;
  model.scale_embeddings = model.tied = true;
  model.window = 4096;
  model.window_layers = {true, true, true, true, true, false};
  model.rope.theta = 1e6;
  model.window_rope_theta = 1e4;
  family.hub_type = "gemma3_text";
  family.multimodal_type = "gemma3";
  family.hub_keys =
      joined(family.hub_keys,
             {refused_key("use_bidirectional_attention"), refused_key("attn_logit_softcapping"),
              refused_key("final_logit_softcapping"),
              size_key("query_pre_attn_scalar", &LayerSpec::score_width, 256), periodic_window_key(),
              two_ropes_key("rope_theta", "rope_local_base_freq"), attention_bias_key()});
  family.hub_modules = gemma3_modules;
  family.prefixes = {"model.", "language_model.", "model."};
  family.unused = joined(family.unused, {"vision_tower.*", "multi_modal_projector.*"});
  return family;
}

}  // namespace quaver::families
