#include "engine/families/position_keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/io/json.h"

namespace quaver::families {
namespace {

constexpr const char* kOriginal = "original_max_position_embeddings";
constexpr const char* kShare = "partial_rotary_factor";
constexpr const char* kWindowed = "sliding_attention";
constexpr const char* kFull = "full_attention";

std::vector<double> read_factors(const JsonValue& list) {
  if (!list.is_array()) list.fail("expected a list of numbers");
  std::vector<double> factors;
  for (const JsonValue& factor : list.elements()) factors.push_back(factor.number());
  return factors;
}

void refuse_other_members(const JsonValue& parameters, std::initializer_list<std::string_view> own) {
  constexpr auto kCommon = std::to_array<std::string_view>(
      {"rope_type", "type", "rope_theta", "factor", "attention_factor", kOriginal, kShare});
  parameters.for_each_member([&](const std::string& name, const JsonValue& value) {
    if (value && std::ranges::count(kCommon, name) + std::ranges::count(own, name) == 0) refuse(value);
  });
}

void read_yarn(const JsonValue& parameters, RopeSpec& rope) {
  refuse_other_members(parameters,
                       {"beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate", "finetuned"});
  if (!parameters["truncate"].boolean_or(true)) refuse(parameters["truncate"]);
  rope.beta_fast = parameters["beta_fast"].number_or(rope.beta_fast);
  rope.beta_slow = parameters["beta_slow"].number_or(rope.beta_slow);
  const double above = parameters["mscale"].number_or(0);
  const double below = parameters["mscale_all_dim"].number_or(0);
  if (above < 0 || below < 0 || above > 1e6) refuse(parameters[below < 0 ? "mscale_all_dim" : "mscale"]);
  const double growth = 0.1 * std::log(std::max(rope.factor, 1.0));
  if (rope.attention_factor == 0 && above != 0 && below != 0)
    rope.attention_factor = (1 + above * growth) / (1 + below * growth);
}

}  // namespace

JsonValue rope_parameters_in(const JsonValue& config) {
  return config["rope_scaling"] ? config["rope_scaling"] : config["rope_parameters"];
}

void read_rope(const JsonValue& parameters, const JsonValue& config, int64_t max_positions, RopeSpec& rope,
               std::string_view type) {
  rope.theta = parameters["rope_theta"].number_or(rope.theta);
  const JsonValue stated = parameters["rope_type"] ? parameters["rope_type"] : parameters["type"];
  const std::string name = type.empty() ? stated.string_or("default") : std::string(type);
  if (name == "default") return;
  const auto known = std::ranges::find(kRopeScalings, name);
  if (known == kRopeScalings.end() || known == kRopeScalings.begin()) refuse(stated);
  rope.scaling = static_cast<RopeScaling>(known - kRopeScalings.begin());
  if (rope.scaling == RopeScaling::linear || rope.scaling == RopeScaling::dynamic) {
    rope.factor = parameters["factor"].number();
    return;
  }
  rope.original_positions = size_or(config[kOriginal], size_or(parameters[kOriginal], max_positions));
  if (rope.scaling == RopeScaling::banded) {
    rope.factor = parameters["factor"].number();
    rope.low_freq_factor = parameters["low_freq_factor"].number();
    rope.high_freq_factor = parameters["high_freq_factor"].number();
    return;
  }
  const double growth = static_cast<double>(max_positions) / static_cast<double>(rope.original_positions);
  rope.factor = parameters["factor"].number_or(growth);
  rope.attention_factor = parameters["attention_factor"].number_or(0);
  if (rope.scaling == RopeScaling::yarn) return read_yarn(parameters, rope);
  refuse_other_members(parameters, {"short_factor", "long_factor"});
  rope.factor = std::max(rope.factor, 1.0);  // it only sets the attention factor, which stops at 1
  rope.short_factors = read_factors(parameters["short_factor"]);
  rope.long_factors = read_factors(parameters["long_factor"]);
}

Json rope_scaling_of(const RopeSpec& rope) {
  using enum RopeScaling;
  if (rope.scaling == none) return nullptr;
  Json scaling = {{"rope_type", kRopeScalings[static_cast<int>(rope.scaling)]}, {"factor", rope.factor}};
  if (rope.scaling == linear || rope.scaling == dynamic) return scaling;
  scaling[kOriginal] = rope.original_positions;
  if (rope.scaling == banded)
    scaling.update({{"low_freq_factor", rope.low_freq_factor}, {"high_freq_factor", rope.high_freq_factor}});
  if (rope.scaling == yarn) scaling.update({{"beta_fast", rope.beta_fast}, {"beta_slow", rope.beta_slow}});
  if (rope.scaling == longrope)
    scaling.update({{"short_factor", rope.short_factors}, {"long_factor", rope.long_factors}});
  if (rope.attention_factor != 0) scaling["attention_factor"] = rope.attention_factor;
  return scaling;
}

double read_rotary_share(const JsonValue& config, const char* name, double fallback) {
  const JsonValue inner = rope_parameters_in(config)[kShare];
  const JsonValue stated = inner ? inner : config[name != nullptr ? name : kShare];
  const double share = stated.number_or(fallback);
  if (share <= 0 || share > 1 || (name == nullptr && share != 1)) refuse(stated);
  return share;
}

HubKey rope_key(RopeNames names) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            model.rotary_share = read_rotary_share(config, names.share, model.rotary_share);
            model.rope.theta = config[names.theta].number_or(model.rope.theta);
            read_rope(rope_parameters_in(config), config, model.max_positions, model.rope);
          },
          [=](const ModelSpec& model, Json& config) {
            config[names.theta] = model.rope.theta;
            config["rope_scaling"] = rope_scaling_of(model.rope);
            if (names.share != nullptr) config[names.share] = model.rotary_share;
          }};
}

HubKey two_ropes_key(const char* full_theta, const char* window_theta) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            const JsonValue both = config["rope_parameters"];
            both.for_each_member([](const std::string& name, const JsonValue& value) {
              if (name != kFull && name != kWindowed) refuse(value);
              if (value[kShare].number_or(1) != 1) refuse(value[kShare]);
            });
            read_rotary_share(config, nullptr, 1);
            model.rope.theta = config[full_theta].number_or(model.rope.theta);
            read_rope(both[kFull], config, model.max_positions, model.rope);
            read_rope(config["rope_scaling"], config, model.max_positions, model.rope);
            // A null, unlike an absent key, means the other layers' base.
            RopeSpec near{.theta = config[window_theta].number_or(
                              config.has(window_theta) ? model.rope.theta : model.window_rope_theta)};
            read_rope(both[kWindowed], config, model.max_positions, near);
            if (near.scaling != RopeScaling::none) refuse(both[kWindowed]);
            model.window_rope_theta = near.theta;
          },
          [=](const ModelSpec& model, Json& config) {
            config[full_theta] = model.rope.theta;
            config[window_theta] = model.window_rope_theta > 0 ? model.window_rope_theta : model.rope.theta;
            if (model.rope.scaling != RopeScaling::none) config["rope_scaling"] = rope_scaling_of(model.rope);
          }};
}

void read_window_layers(const JsonValue& config, ModelSpec& model, const std::function<bool(int64_t)>& rule) {
  const JsonValue listed = config["layer_types"];
  const std::vector<JsonValue> types = listed.elements();
  if (listed && std::ssize(types) != model.layers)
    listed.fail(fmt::format("{} types for {} layers", types.size(), model.layers));
  std::vector<bool> windowed(model.layers);
  for (int64_t index = 0; index < model.layers; ++index) {
    windowed[index] = listed ? types[index].string() != kFull : rule(index);
    if (listed && windowed[index] && (types[index].string() != kWindowed || model.window == 0))
      refuse(types[index]);
  }
  if (model.window > 0) model.window_layers = shortest_cycle(windowed, model.layers);
}

void write_window_layers(const ModelSpec& model, Json& config) {
  for (int64_t index = 0; index < model.layers; ++index)
    config["layer_types"].push_back(model.layer_at(index).window > 0 ? kWindowed : kFull);
}

HubKey no_window_key() {
  return {.read = [](const JsonValue& config, ModelSpec& model) {
    refused_key("use_sliding_window").read(config, model);
    read_window_layers(config, model, [](int64_t) { return false; });
  }};
}

HubKey window_key(int64_t fallback) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            model.window = size_or(config["sliding_window"], config.has("sliding_window") ? 0 : fallback);
            read_window_layers(config, model, [](int64_t) { return true; });
            if (model.window_layers != std::vector{true}) refuse(config["layer_types"]);
          },
          [](const ModelSpec& model, Json& config) {
            config["sliding_window"] = model.window > 0 ? Json(model.window) : Json();
          }};
}

HubKey optional_window_key(int64_t fallback, bool (*rule)(const JsonValue&, const ModelSpec&, int64_t)) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            if (config["use_sliding_window"].boolean_or(false))
              model.window = size_or(config["sliding_window"], config.has("sliding_window") ? 0 : fallback);
            read_window_layers(config, model, [&](int64_t index) { return rule(config, model, index); });
          },
          [](const ModelSpec& model, Json& config) {
            if (model.window == 0) return;
            config.update({{"use_sliding_window", true}, {"sliding_window", model.window}});
            write_window_layers(model, config);
          }};
}

HubKey late_window_key() {
  return optional_window_key(4096, [](const JsonValue& config, const ModelSpec& /*model*/, int64_t layer) {
    const JsonValue first = config["max_window_layers"];
    return layer >= (first ? first.integer(0, 1 << 24) : 28);
  });
}

}  // namespace quaver::families
