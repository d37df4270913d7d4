#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"

namespace quaver::families {

Family llama_family() {
  Family family = rotary_decoder("llama", "LlamaForCausalLM", {.vocab = 32000, .ffn = 11008});
  family.hub_keys = joined(family.hub_keys, {no_window_key(), rope_key(), attention_bias_key(),
                                             flag_key("mlp_bias", {&LayerSpec::mlp_bias})});
  return family;
}

}  // namespace quaver::families
