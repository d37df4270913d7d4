#pragma once

#include <array>

#include "engine/families/hub_keys.h"

// Rotary positions and windows in a config.json. `transformers` 5 keeps all about the former in
// rope_parameters, and 4 in rope_theta and rope_scaling. Both are read, and 4's is written, which both load.
namespace quaver::families {

// The name of each RopeScaling, there and in our own configs.
inline constexpr auto kRopeScalings =
    std::to_array<const char*>({"none", "linear", "dynamic", "llama3", "yarn", "longrope"});

struct RopeNames {
  const char* theta = "rope_theta";
  const char* share = nullptr;  // null if the whole of each head must rotate
};

// Changes `rope` by an object of either spelling, which may be absent. `type` stands in for its own, if
// given.
void read_rope(const JsonValue& parameters, const JsonValue& config, int64_t max_positions, RopeSpec& rope,
               std::string_view type = {});
nlohmann::json rope_scaling_of(const RopeSpec& rope);
// The object that holds the scaling.
JsonValue rope_parameters_in(const JsonValue& config);
// The share of a head that rotates, from that object or else from the key `name`.
double read_rotary_share(const JsonValue& config, const char* name, double fallback);

HubKey rope_key(RopeNames names = {});
// For the families whose windowed layers have a table of their own, which is never scaled.
HubKey two_ropes_key(const char* full_theta, const char* window_theta);

// Which layers have the window: as layer_types says, or else `rule`.
void read_window_layers(const JsonValue& config, ModelSpec& model, const std::function<bool(int64_t)>& rule);
void write_window_layers(const ModelSpec& model, nlohmann::json& config);

HubKey no_window_key();
// sliding_window, in every layer.
HubKey window_key(int64_t fallback);
// The same if use_sliding_window is set, in the layers that layer_types or `rule` picks.
HubKey optional_window_key(int64_t fallback, bool (*rule)(const JsonValue&, const ModelSpec&, int64_t layer));
// With the rule that max_window_layers is the first layer to have it.
HubKey late_window_key();

}  // namespace quaver::families
