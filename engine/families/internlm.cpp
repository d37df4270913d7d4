#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"

namespace quaver::families {
namespace {

// Its own spelling: {"base": 10000, "type": "origin" or "dynamic", "scaling_factor": 1}.
void read_rotary(const JsonValue& config, ModelSpec& model) {
  const JsonValue rotary = config["rotary"];
  if (!rotary) return;
  model.rope = {.theta = rotary["base"].number_or(10000)};
  const std::string type = rotary["type"].string_or("origin");
  if (type == "origin") return;
  if (type != "dynamic") refuse(rotary["type"]);
  model.rope.scaling = RopeScaling::dynamic;
  model.rope.factor = rotary["scaling_factor"].number_or(1);
}

}  // namespace

Family internlm_family() {
  Family family = rotary_decoder("internlm", "InternLMForCausalLM", {.vocab = 103168, .ffn = 11008});
  family.defaults.layer.qkv_bias = family.defaults.layer.out_bias = true;
  family.exported_as = "llama";  // which loads without remote code
  family.hub_keys = joined(family.hub_keys, {no_window_key(),
                                             rope_key(),
                                             {.read = read_rotary},
                                             flag_key("bias", {&LayerSpec::qkv_bias, &LayerSpec::out_bias})});
  return family;
}

}  // namespace quaver::families
