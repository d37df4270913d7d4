#include "engine/config/settings.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/config/yaml_tree.h"
#include "engine/io/text.h"
#include "engine/storage/run_folder.h"

namespace quaver::config {
namespace {

namespace fs = std::filesystem;

bool holds_only_scalars(const YamlNode& node) {
  const auto is_scalar = [](const YamlNode& item) { return item.kind == YamlNode::Kind::scalar; };
  return node.kind == YamlNode::Kind::list && std::ranges::all_of(node.children, is_scalar);
}

std::vector<std::string> texts_in(const YamlNode& list) {
  std::vector<std::string> texts;
  for (const YamlNode& item : list.children) texts.push_back(item.text);
  return texts;
}

void flatten(const YamlNode& node, Setting setting, const std::string& source, Layer& layer) {
  switch (node.kind) {
    case YamlNode::Kind::null: break;
    case YamlNode::Kind::scalar:
      setting.shape = Setting::Shape::scalar;
      setting.items = {node.text};
      break;
    case YamlNode::Kind::list:
      if (holds_only_scalars(node)) {
        setting.shape = Setting::Shape::list;
        setting.items = texts_in(node);
      } else {
        setting.shape = Setting::Shape::nested_list;
        if (!std::ranges::all_of(node.children, holds_only_scalars)) break;
        for (const YamlNode& row : node.children) setting.rows.push_back(texts_in(row));
      }
      break;
    case YamlNode::Kind::map:
      for (const YamlNode& entry : node.children) {
        const std::string key = setting.key.empty() ? entry.key : setting.key + '.' + entry.key;
        flatten(entry, {.key = key, .place = place_in(source, entry.line), .folder = setting.folder}, source,
                layer);
      }
      if (!node.children.empty() || setting.key.empty()) return;
      setting.shape = Setting::Shape::empty_section;
      break;
  }
  layer.push_back(std::move(setting));
}

// `open` holds the files that are being extended, and `files_read` counts every visit.
void append_layers(const fs::path& file, std::vector<fs::path> open, int& files_read,
                   std::vector<Layer>& layers) {
  Layer layer = parse_layer(read_text(file, kMostConfigBytes), file);
  open.push_back(file);
  if (const std::optional<fs::path> run = run_of_config(file)) {
    for (Setting& setting : layer) {
      if (setting.key == "run.dir" && setting.shape == Setting::Shape::scalar) setting.items = {*run};
    }
  }
  const auto extends = std::find_if(layer.begin(), layer.end(), [](auto& s) { return s.key == "extends"; });
  if (extends != layer.end()) {
    extends->require_plain_items();
    for (const std::string& item : extends->items) {
      const fs::path base = extends->resolve(item);
      std::error_code ignored;
      if (!fs::is_regular_file(base, ignored))
        extends->fail(fmt::format("there is no file {}", base.string()));
      for (const fs::path& child : open) {
        if (fs::equivalent(base, child, ignored))
          extends->fail(fmt::format("{} extends itself", base.string()));
      }
      if (++files_read > kMostExtendedFiles) {
        extends->fail(fmt::format("more files than the limit of {}", kMostExtendedFiles));
      }
      append_layers(base, open, files_read, layers);
    }
    layer.erase(extends);
  }
  layers.push_back(std::move(layer));
}

}  // namespace

void Setting::fail(std::string_view cause) const { throw InputError("{}: {}: {}", place, key, cause); }

const std::string& Setting::scalar(std::string_view expected) const {
  if (shape != Shape::scalar) {
    fail(fmt::format("expected {}, found a {}", expected, shape == Shape::list ? "list" : "section"));
  }
  return items.front();
}

void Setting::require_plain_items() const {
  if (shape == Shape::nested_list) fail("each item of a list must be one plain value");
}

fs::path Setting::resolve(const std::string& text) const {
  if (text.empty()) fail("the path is empty");
  if (text.find('\0') != std::string::npos) fail("the path holds a zero byte");
  const char* home = std::getenv("HOME");
  const fs::path path =
      text.starts_with("~/") && home != nullptr ? fs::path(home) / text.substr(2) : fs::path(text);
  fs::path resolved;
  for (const fs::path& part : fs::absolute(folder / path)) {
    // After a symbolic link, ".." is the parent of the link's target, so it cannot be cancelled.
    std::error_code ignored;
    if (part == ".." && resolved.filename() != ".." && !fs::is_symlink(resolved, ignored)) {
      resolved = resolved.parent_path();
    } else if (part != "." && !part.empty()) {
      resolved /= part;
    }
  }
  return resolved;
}

Layer parse_layer(const std::string& yaml, const fs::path& file) {
  const YamlNode root = parse_yaml(yaml, file.string());
  if (root.kind == YamlNode::Kind::null) return {};
  if (root.kind != YamlNode::Kind::map) {
    throw InputError("{}: expected sections such as `model:`, each with `key: value` lines",
                     place_in(file.string(), root.line));
  }
  Layer layer;
  flatten(root, {.folder = fs::absolute(file).parent_path()}, file.string(), layer);
  return layer;
}

Layer parse_override(const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  const std::string key = lower_case(trim(std::string_view(assignment).substr(0, equals)));
  if (equals == std::string::npos || key.empty()) {
    throw InputError("{}: expected section.key=value, found {}", kOverrideSource, excerpt(assignment));
  }
  const std::string value = assignment.substr(equals + 1);
  const bool is_yaml = value.find_first_of("[{\"'") == 0 || value == "null" || value == "~";
  const YamlNode node =
      is_yaml ? parse_yaml(value, kOverrideSource) : YamlNode{.kind = YamlNode::Kind::scalar, .text = value};
  Layer layer;
  flatten(node, {.key = key, .place = kOverrideSource, .folder = fs::current_path()}, kOverrideSource, layer);
  return layer;
}

std::vector<Layer> read_layers(const fs::path& file) {
  std::vector<Layer> layers;
  int files_read = 0;
  append_layers(file, {}, files_read, layers);
  return layers;
}

}  // namespace quaver::config
