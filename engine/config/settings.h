#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// YAML reduced to a flat list of dotted keys with their text and place. Nothing here knows the keys.
namespace quaver::config {

constexpr std::int64_t kMostConfigBytes = 1 << 20;
constexpr int kMostNesting = 16;
constexpr std::int64_t kMostExpandedBytes = 16 << 20;  // with aliases written out, and 64 bytes a value
constexpr int kMostExtendedFiles = 64;

struct Setting {
  enum class Shape : std::uint8_t { null, scalar, list, nested_list, empty_section };

  std::string key;  // in lower case
  Shape shape = Shape::null;
  std::vector<std::string> items;              // one for a scalar
  std::string place;                           // "file:line" or "--set"
  std::filesystem::path folder;                // what a relative path is relative to
  bool is_inherited = false;                   // from model.from, and not typed by anybody
  std::vector<std::vector<std::string>> rows;  // of a nested list, if it is all lists of plain values

  // Throws InputError: "place: key: cause".
  [[noreturn]] void fail(std::string_view cause) const;
  // The one item. Fails for any other shape, saying that `expected` was.
  const std::string& scalar(std::string_view expected) const;
  // Fails for a nested list.
  void require_plain_items() const;
  // `text` as an absolute path.
  std::filesystem::path resolve(const std::string& text) const;
};

// The settings of one file or one override, in their order.
using Layer = std::vector<Setting>;

// `file` only names the text and anchors its relative paths.
Layer parse_layer(const std::string& yaml, const std::filesystem::path& file);
// "section.key=value". The value is YAML if it is null or starts with a bracket or quote, else plain text.
Layer parse_override(const std::string& assignment);
// The layers of `file` and of all that it extends, bases first. In the config.yaml of a run or of one of
// its checkpoints, run.dir is the run folder that the file now lies in.
std::vector<Layer> read_layers(const std::filesystem::path& file);

}  // namespace quaver::config
