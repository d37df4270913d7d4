#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"

namespace quaver::families {

Family qwen2_family() {
  Family family =
      rotary_decoder("qwen2", "Qwen2ForCausalLM", {.vocab = 151936, .ffn = 22016, .positions = 32768});
  family.defaults.layer.qkv_bias = true;
  family.imposes_tokenizer = true;
  family.hub_keys = joined(family.hub_keys, {late_window_key(), rope_key()});
  return family;
}

}  // namespace quaver::families
