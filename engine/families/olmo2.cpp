#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"

namespace quaver::families {

Family olmo2_family() {
  Family family = rotary_decoder("olmo2", "Olmo2ForCausalLM", {.vocab = 50304, .ffn = 11008});
  LayerSpec& layer = family.defaults.layer;
  layer.norm_eps = 1e-5F;
  layer.attention_input_norm = layer.mlp_input_norm = false;
  layer.branch_norm = layer.qk_norm = layer.qk_norm_whole = true;
  family.hub_keys = joined(family.hub_keys, {no_window_key(), rope_key(), attention_bias_key()});
  return family;
}

}  // namespace quaver::families
