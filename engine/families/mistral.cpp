#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"

namespace quaver::families {

Family mistral_family() {
  Family family = rotary_decoder("mistral", "MistralForCausalLM",
                                 {.vocab = 32000, .kv_heads = 8, .ffn = 14336, .positions = 131072});
  family.defaults.window = 4096;
  family.hub_keys = joined(family.hub_keys, {window_key(4096), rope_key()});
  return family;
}

}  // namespace quaver::families
