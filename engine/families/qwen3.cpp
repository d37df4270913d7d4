#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"

namespace quaver::families {

Family qwen3_family() {
  Family family =
      rotary_decoder("qwen3", "Qwen3ForCausalLM",
                     {.vocab = 151936, .kv_heads = 32, .head_dim = 128, .ffn = 22016, .positions = 32768});
  family.defaults.layer.qk_norm = true;
  family.hub_keys = joined(family.hub_keys, {late_window_key(), rope_key(), attention_bias_key()});
  return family;
}

}  // namespace quaver::families
