#include "engine/config/given.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "engine/config/foreign_keys.h"
#include "engine/config/spelling.h"

namespace quaver::config {
namespace {

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// The key that `unknown` most likely means: a near spelling, or the right name in the wrong section.
const Key& nearest_key(std::string_view unknown, const Schema& schema) {
  unknown = unknown.substr(0, 256);
  const Key* nearest = &schema.front();
  int least = std::numeric_limits<int>::max();
  for (const Key& key : schema) {
    for (const std::string_view name : {std::string_view(key.name), std::string_view(key.other_name)}) {
      if (name.empty()) continue;
      const int distance = std::min(2 * edit_distance(unknown, name),
                                    2 * edit_distance(last_part(unknown), last_part(name)) + 3);
      if (distance < least) {
        least = distance;
        nearest = &key;
      }
    }
  }
  return *nearest;
}

// Null for a section with nothing in it.
const Key* key_of(const Setting& setting, const Schema& schema) {
  for (const Key& key : schema) {
    if (setting.key == key.name || setting.key == key.other_name) return &key;
    if (setting.key.starts_with(key.name + '.')) {
      throw InputError("{}: {}: expected {}, found a section", setting.place, key.name, key.field.expected);
    }
    if (key.name.starts_with(setting.key + '.')) {
      if (setting.shape == Setting::Shape::null || setting.shape == Setting::Shape::empty_section)
        return nullptr;
      setting.fail(fmt::format("this is a section: it holds `key: value` lines, such as `{}: ...`",
                               last_part(key.name)));
    }
  }
  if (const std::optional<std::string_view> ours = counterpart_of(last_part(setting.key)))
    throw InputError("{}: unknown key {}; for that, Quaver has {}", setting.place, excerpt(setting.key),
                     *ours);
  if (const std::optional<std::string_view> reason = why_absent(setting.key))
    throw InputError("{}: unknown key {}; remove it: {}", setting.place, excerpt(setting.key), *reason);
  const Key& nearest = nearest_key(setting.key, schema);
  throw InputError("{}: unknown key {}; the nearest is {}{}", setting.place, excerpt(setting.key),
                   nearest.name,
                   nearest.other_name.empty() ? "" : fmt::format(" (or {})", nearest.other_name));
}

}  // namespace

Given::Given(const std::vector<Layer>& layers, const Schema& schema, std::filesystem::path file)
    : file_(std::move(file)) {
  for (const Layer& layer : layers) {
    std::map<const Key*, const Setting*> seen;
    for (const Setting& setting : layer) {
      const Key* key = key_of(setting, schema);
      if (key == nullptr) continue;
      if (const auto [first, is_new] = seen.emplace(key, &setting); !is_new) {
        setting.fail(fmt::format("given twice: also as {} at {}", first->second->key, first->second->place));
      }
      if (!key->field.takes_rows) setting.require_plain_items();
      settings_.erase(key->name);
      if (setting.shape == Setting::Shape::null) continue;
      for (const Key& rival : schema) {
        if (key->rivalry.empty() || rival.rivalry != key->rivalry || settings_.erase(rival.name) == 0)
          continue;
        if (const auto other = seen.find(&rival); other != seen.end()) {
          setting.fail(fmt::format("{} at {} gives {} too; keep one of them", rival.name,
                                   other->second->place, key->rivalry));
        }
      }
      settings_.emplace(key->name, setting);
    }
  }
}

const Setting* Given::find(const std::string& name) const {
  const auto found = settings_.find(name);
  return found == settings_.end() ? nullptr : &found->second;
}

void Given::fail(std::initializer_list<const char*> names, std::string_view cause) const {
  for (const char* name : names) {
    if (const Setting* setting = find(name)) setting->fail(cause);
  }
  throw InputError("{}: {}: {}", file_.string(), *names.begin(), cause);
}

}  // namespace quaver::config
