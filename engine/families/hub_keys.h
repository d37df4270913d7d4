#pragma once

#include <functional>

#include "engine/io/json_value.h"
#include "layers/models/model_spec.h"

// The keys of a Hugging Face config.json. Each is read and written, and one that is absent has the default of
// its class in `transformers`.
namespace quaver {

struct HubKey {
  std::function<void(const JsonValue& config, ModelSpec& model)> read;
  std::function<void(const ModelSpec& model, nlohmann::json& config)> write;  // either may be absent
};

using HubKeys = std::vector<HubKey>;

namespace families {

template <typename T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A member of a ModelSpec, or of its `layer`.
template <typename T>
class Member {
 public:
  Member(T ModelSpec::*member) : own_(member) {}
  Member(T LayerSpec::*member) : layers_(member) {}

  auto& of(auto& model) const { return own_ != nullptr ? model.*own_ : model.layer.*layers_; }

 private:
  T ModelSpec::*own_ = nullptr;
  T LayerSpec::*layers_ = nullptr;
};

[[noreturn]] void refuse(const JsonValue& option);
int64_t size_or(const JsonValue& json, int64_t fallback);
// `place` is where the name was found.
Activation activation_named(std::string_view name, const JsonValue& place);
std::string hub_name_of(Activation activation);

HubKey size_key(const char* name, Member<int64_t> member, int64_t fallback);
HubKey size_key(const char* name, Member<int64_t> member, int64_t (*fallback)(const ModelSpec&));
HubKey layers_key(const char* name, int64_t fallback);
// The number of heads, where they share the hidden width among them.
HubKey equal_heads_key(const char* name, int64_t fallback);
// These keep the family's default. A flag sets all of `members`, and is written as true if any is.
HubKey flag_key(const char* name, std::vector<Member<bool>> members);
HubKey epsilon_key(const char* name);
HubKey activation_key(const char* name, const char* tanh_gelu_name = "gelu_new");
// Dropout is written, but not inherited.
HubKey dropout_key(const char* name, float LayerSpec::*rate);
// Anything but null, false or the text `allowed` is refused.
HubKey refused_key(const char* name, const char* allowed = "");

}  // namespace families
}  // namespace quaver
