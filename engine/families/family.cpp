#include "engine/families/family.h"

#include <algorithm>

#include "core/error.h"
#include "engine/families/list.h"

namespace quaver {

std::span<const Family> all_families() {
#define QUAVER_MAKE_FAMILY(name) families::name##_family(),
  static const std::vector<Family> all = {QUAVER_FAMILIES(QUAVER_MAKE_FAMILY)};
#undef QUAVER_MAKE_FAMILY
  return all;
}

const Family& family_named(std::string_view name) {
  const std::span<const Family> all = all_families();
  const auto found = name.empty() ? all.begin() : std::ranges::find(all, name, &Family::name);
  if (found == all.end()) throw Error("no family is called {}", name);
  return *found;
}

std::string class_stem(const Family& family) {
  const std::string& name = family.architecture;
  return name.substr(0, std::min(name.find("For"), name.find("LMHead")));
}

ModelSpec family_defaults(std::string_view name) {
  const Family& family = family_named(name);
  ModelSpec model = family.defaults;
  model.family = family.name;
  model.layer.ffn = default_ffn(model);
  return model;
}

std::string describe_families(std::initializer_list<Task> tasks) {
  std::string text;
  for (const Family& family : all_families()) {
    if (std::ranges::count(tasks, family.defaults.task) > 0) text += (text.empty() ? "" : ", ") + family.name;
  }
  if (const std::size_t last = text.rfind(','); last != std::string::npos) text.replace(last, 1, " or");
  return "family " + text;
}

int64_t default_ffn(const ModelSpec& model) {
  const int64_t hidden = model.layer.hidden;
  if (!model.layer.gated || !family_of(model).defaults.layer.gated) return 4 * hidden;
  // A gated MLP has three matrices, so two thirds of the width keeps the parameter count.
  return round_up(8 * hidden / 3, hidden >= 1024 ? 256 : 64);
}

}  // namespace quaver
