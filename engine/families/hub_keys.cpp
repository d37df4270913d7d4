#include "engine/families/hub_keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/io/json.h"

namespace quaver::families {
namespace {

// What `transformers` calls each activation. The first name of each is the one that is written.
constexpr auto kHubActivations = std::to_array<std::pair<std::string_view, Activation>>({
    {"gelu_new", Activation::gelu_tanh},
    {"gelu_pytorch_tanh", Activation::gelu_tanh},
    {"gelu_fast", Activation::gelu_tanh},
    {"gelu", Activation::gelu_erf},
    {"gelu_python", Activation::gelu_erf},
    {"relu", Activation::relu},
    {"silu", Activation::silu},
    {"swish", Activation::silu},
});

// 1e-05, where widening would give 9.999999747378752e-06.
double as_typed(float value) { return std::stod(fmt::format("{}", value)); }

auto writer_of(const char* name, Member<int64_t> member) {
  return [=](const ModelSpec& model, Json& config) { config[name] = member.of(model); };
}

}  // namespace

void refuse(const JsonValue& option) { option.fail(fmt::format("{:.100} is not supported", option.dump())); }

int64_t size_or(const JsonValue& json, int64_t fallback) {
  return json ? json.integer(1, 1 << 24) : fallback;
}

Activation activation_named(std::string_view name, const JsonValue& place) {
  for (const auto& [known, activation] : kHubActivations) {
    if (known == name) return activation;
  }
  refuse(place);
}

std::string hub_name_of(Activation activation) {
  const auto is_it = [&](const auto& entry) { return entry.second == activation; };
  return std::string(std::ranges::find_if(kHubActivations, is_it)->first);
}

HubKey size_key(const char* name, Member<int64_t> member, int64_t fallback) {
  return {
      [=](const JsonValue& config, ModelSpec& model) { member.of(model) = size_or(config[name], fallback); },
      writer_of(name, member)};
}

HubKey size_key(const char* name, Member<int64_t> member, int64_t (*fallback)(const ModelSpec&)) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            member.of(model) = size_or(config[name], fallback(model));
          },
          writer_of(name, member)};
}

HubKey layers_key(const char* name, int64_t fallback) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            model.layers = config[name] ? config[name].integer(1, kMostLayers) : fallback;
          },
          writer_of(name, &ModelSpec::layers)};
}

HubKey equal_heads_key(const char* name, int64_t fallback) {
  return {
      [=](const JsonValue& config, ModelSpec& model) {
        LayerSpec& layer = model.layer;
        layer.heads = layer.kv_heads = size_or(config[name], fallback);
        if (layer.hidden % layer.heads != 0)
          config[name].fail(fmt::format("{} heads do not divide a width of {}", layer.heads, layer.hidden));
        layer.head_dim = layer.hidden / layer.heads;
      },
      writer_of(name, &LayerSpec::heads)};
}

HubKey flag_key(const char* name, std::vector<Member<bool>> members) {
  auto read = [=](const JsonValue& config, ModelSpec& model) {
    for (const Member<bool>& member : members) member.of(model) = config[name].boolean_or(member.of(model));
  };
  return {std::move(read), [name, members = std::move(members)](const ModelSpec& model, Json& config) {
            config[name] =
                std::ranges::any_of(members, [&](const Member<bool>& member) { return member.of(model); });
          }};
}

HubKey epsilon_key(const char* name) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            const double value = config[name].number_or(model.layer.norm_eps);
            if (value <= 0 || value > 1)
              config[name].fail(fmt::format("expected a number above 0 and up to 1, found {}", value));
            model.layer.norm_eps = static_cast<float>(value);
          },
          [=](const ModelSpec& model, Json& config) { config[name] = as_typed(model.layer.norm_eps); }};
}

HubKey activation_key(const char* name, const char* tanh_gelu_name) {
  return {[=](const JsonValue& config, ModelSpec& model) {
            if (config[name]) model.layer.activation = activation_named(config[name].string(), config[name]);
          },
          [=](const ModelSpec& model, Json& config) {
            const Activation activation = model.layer.activation;
            config[name] = activation == Activation::gelu_tanh ? tanh_gelu_name : hub_name_of(activation);
          }};
}

HubKey dropout_key(const char* name, float LayerSpec::*rate) {
  return {.write = [=](const ModelSpec& model, Json& config) { config[name] = as_typed(model.layer.*rate); }};
}

HubKey refused_key(const char* name, const char* allowed) {
  return {.read = [=](const JsonValue& config, ModelSpec& /*model*/) {
    const JsonValue option = config[name];
    if (option && (option.is_string() ? option.string() != allowed : option.dump() != "false"))
      refuse(option);
  }};
}

}  // namespace quaver::families
