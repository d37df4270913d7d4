#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"
#include "engine/io/json.h"

namespace quaver::families {
namespace {

// Despite its name, a 1 in no_rope_layers is a layer that rotates.
void read_rotary_layers(const JsonValue& config, ModelSpec& model) {
  const JsonValue listed = config["no_rope_layers"];
  const std::vector<JsonValue> flags = listed.elements();
  if (listed && std::ssize(flags) < model.layers) listed.fail("expected a 0 or 1 for each layer");
  const int64_t interval = size_or(config["no_rope_layer_interval"], 4);
  std::vector<bool> rotates(model.layers);
  for (int64_t index = 0; index < model.layers; ++index)
    rotates[index] = listed ? flags[index].integer(0, 1) == 1 : (index + 1) % interval != 0;
  model.rotary_layers = shortest_cycle(rotates, model.layers);
}

void write_rotary_layers(const ModelSpec& model, Json& config) {
  for (int64_t index = 0; index < model.layers; ++index)
    config["no_rope_layers"].push_back(model.layer_at(index).rope ? 1 : 0);
}

}  // namespace

Family smollm3_family() {
  Family family = rotary_decoder("smollm3", "SmolLM3ForCausalLM",
                                 {.vocab = 128256,
                                  .layers = 36,
                                  .hidden = 2048,
                                  .heads = 16,
                                  .kv_heads = 4,
                                  .ffn = 11008,
                                  .positions = 32768});
  family.defaults.tied = true;
  family.defaults.rope.theta = 2e6;
  family.defaults.rotary_layers = {true, true, true, false};
  const auto is_unrotated = [](const JsonValue&, const ModelSpec& model, int64_t layer) {
    return !model.layer_at(layer).rope;
  };
  family.hub_keys = joined(family.hub_keys, {rope_key(),
                                             {read_rotary_layers, write_rotary_layers},
                                             optional_window_key(0, is_unrotated),
                                             attention_bias_key(),
                                             flag_key("mlp_bias", {&LayerSpec::mlp_bias})});
  return family;
}

}  // namespace quaver::families
