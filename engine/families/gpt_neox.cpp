#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"

namespace quaver::families {
namespace {

HubModules gpt_neox_modules(const ModelSpec& /*model*/) {
  return {
      {"embedding.tokens", {"gpt_neox.embed_in"}},
      {"layers.#.attention.norm", {"gpt_neox.layers.#.input_layernorm"}},
      {"layers.#.attention.q", {"gpt_neox.layers.#.attention.query_key_value"}, HubModule::by_head},
      {"layers.#.attention.k", {"gpt_neox.layers.#.attention.query_key_value"}, HubModule::by_head},
      {"layers.#.attention.v", {"gpt_neox.layers.#.attention.query_key_value"}, HubModule::by_head},
      {"layers.#.attention.out", {"gpt_neox.layers.#.attention.dense"}},
      {"layers.#.mlp.norm", {"gpt_neox.layers.#.post_attention_layernorm"}},
      {"layers.#.mlp.up", {"gpt_neox.layers.#.mlp.dense_h_to_4h"}},
      {"layers.#.mlp.down", {"gpt_neox.layers.#.mlp.dense_4h_to_h"}},
      {"norm", {"gpt_neox.final_layer_norm"}},
      {"head", {"embed_out", "lm_head"}},
      {"head.classifier", {"score"}},
  };
}

}  // namespace

Family gpt_neox_family() {
  const ModelSpec model{.layer = {.activation = Activation::gelu_erf, .parallel_branches = true},
                        .positions = Positions::rotary,
                        .rotary_share = 0.25,
                        .tied = false};
  const HubKeys own = {activation_key("hidden_act"),
                       epsilon_key("layer_norm_eps"),
                       attention_bias_key(),
                       flag_key("use_parallel_residual", {&LayerSpec::parallel_branches}),
                       rope_key({"rotary_emb_base", "rotary_pct"}),
                       dropout_key("hidden_dropout", &LayerSpec::dropout),
                       dropout_key("attention_dropout", &LayerSpec::attention_dropout)};
  return {
      .name = "gpt_neox",
      .defaults = model,
      .hub_type = "gpt_neox",
      .architecture = "GPTNeoXForCausalLM",
      // Pythia's logits share an offset of about 1000, where BF16 counts in steps of 8.
      .wants_fp16 = true,
      .hub_keys = joined(
          usual_size_keys({.vocab = 50432, .layers = 44, .hidden = 6144, .heads = 64, .ffn = 24576}), own),
      .hub_modules = gpt_neox_modules,
      .prefixes = {"gpt_neox."},
      .unused = {"*.attention.bias", "*.attention.masked_bias", "*rotary_emb.inv_freq"}};
}

}  // namespace quaver::families
