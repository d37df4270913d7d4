#include "engine/families/list.h"
#include "engine/families/position_keys.h"
#include "engine/families/shared.h"
#include "engine/io/json.h"

namespace quaver::families {
namespace {

// Its only scaling is longrope, under three names, and the original length lies beside that object.
void read_phi3_rope(const JsonValue& config, ModelSpec& model) {
  const JsonValue parameters = rope_parameters_in(config);
  const JsonValue stated = parameters["rope_type"] ? parameters["rope_type"] : parameters["type"];
  const std::string type = stated.string_or("default");
  if (type != "default" && type != "longrope" && type != "su" && type != "yarn") refuse(stated);
  model.rotary_share = read_rotary_share(config, "partial_rotary_factor", 1);
  model.rope.theta = config["rope_theta"].number_or(model.rope.theta);
  read_rope(parameters, config, model.max_positions, model.rope, type == "default" ? "default" : "longrope");
  if (type != "default" && !config["original_max_position_embeddings"])
    config["original_max_position_embeddings"].fail("longrope needs this key");
}

// `transformers` 4 takes no members but the type and the two lists, so the rest is left out where it can be.
void write_phi3_rope(const ModelSpec& model, Json& config) {
  rope_key({.share = "partial_rotary_factor"}).write(model, config);
  if (model.rope.scaling != RopeScaling::longrope) return;
  const int64_t original = model.rope.original_positions;
  Json& scaling = config["rope_scaling"];
  scaling["type"] = "longrope";
  scaling.erase("rope_type");
  scaling.erase("original_max_position_embeddings");
  if (model.rope.factor == static_cast<double>(model.max_positions) / static_cast<double>(original))
    scaling.erase("factor");
  config["original_max_position_embeddings"] = original;
}

HubModules phi3_modules(const ModelSpec& /*model*/) {
  return rotary_decoder_modules({
      {"layers.#.attention.q", {"model.layers.#.self_attn.qkv_proj"}},
      {"layers.#.attention.k", {"model.layers.#.self_attn.qkv_proj"}},
      {"layers.#.attention.v", {"model.layers.#.self_attn.qkv_proj"}},
      {"layers.#.mlp.gate", {"model.layers.#.mlp.gate_up_proj"}},
      {"layers.#.mlp.up", {"model.layers.#.mlp.gate_up_proj"}},
  });
}

}  // namespace

Family phi3_family() {
  Family family = rotary_decoder("phi3", "Phi3ForCausalLM",
                                 {.vocab = 32064, .hidden = 3072, .ffn = 8192, .positions = 4096});
  family.defaults.layer.norm_eps = 1e-5F;
  family.hub_keys = joined(
      family.hub_keys,
      {window_key(0), {read_phi3_rope, write_phi3_rope}, dropout_key("resid_pdrop", &LayerSpec::dropout)});
  family.hub_modules = phi3_modules;
  return family;
}

}  // namespace quaver::families
