#include "engine/families/list.h"

namespace quaver::families {
namespace {

HubModules gpt_modules(const ModelSpec& /*model*/) {
  return {
      {"embedding.tokens", {"transformer.wte"}},
      {"embedding.positions", {"transformer.wpe"}},
      {"layers.#.attention.norm", {"transformer.h.#.ln_1"}},
      {"layers.#.attention.q", {"transformer.h.#.attn.c_attn"}, HubModule::transposed},
      {"layers.#.attention.k", {"transformer.h.#.attn.c_attn"}, HubModule::transposed},
      {"layers.#.attention.v", {"transformer.h.#.attn.c_attn"}, HubModule::transposed},
      {"layers.#.attention.out", {"transformer.h.#.attn.c_proj"}, HubModule::transposed},
      {"layers.#.mlp.norm", {"transformer.h.#.ln_2"}},
      {"layers.#.mlp.up", {"transformer.h.#.mlp.c_fc"}, HubModule::transposed},
      {"layers.#.mlp.down", {"transformer.h.#.mlp.c_proj"}, HubModule::transposed},
      {"norm", {"transformer.ln_f"}},
      {"head", {"lm_head"}},
      {"head.classifier", {"score"}},
  };
}

}  // namespace

Family gpt_family() {
  return {.name = "gpt",
          .hub_type = "gpt2",
          .architecture = "GPT2LMHeadModel",
          .hub_keys = {refused_key("scale_attn_by_inverse_layer_idx"),
                       size_key("vocab_size", &ModelSpec::vocab, 50257), layers_key("n_layer", 12),
                       size_key("n_positions", &ModelSpec::max_positions, 1024),
                       size_key("n_embd", &LayerSpec::hidden, 768), equal_heads_key("n_head", 12),
                       size_key("n_inner", &LayerSpec::ffn, default_ffn),
                       activation_key("activation_function"), epsilon_key("layer_norm_epsilon"),
                       flag_key("scale_attn_weights", {&LayerSpec::scale_attention}),
                       dropout_key("embd_pdrop", &LayerSpec::dropout),
                       dropout_key("resid_pdrop", &LayerSpec::dropout),
                       dropout_key("attn_pdrop", &LayerSpec::attention_dropout)},
          .hub_modules = gpt_modules,
          .prefixes = {"transformer."},
          .unused = {"h.*.attn.bias", "h.*.attn.masked_bias"}};
}

}  // namespace quaver::families
