#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace quaver::config {

// What messages call the command line. It has no line numbers.
constexpr const char* kOverrideSource = "--set";

struct YamlNode {
  enum class Kind : std::uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;  // of a scalar
  std::string key;   // of an entry of a map, in lower case
  int line = 1;      // of the key, if there is one
  std::vector<YamlNode> children;
};

// One YAML document with its aliases and merge keys written out. Unlike yaml-cpp's own tree, it refuses
// repeated keys and input past the limits of settings.h.
YamlNode parse_yaml(const std::string& text, const std::string& source);

std::string place_in(const std::string& source, int line);

}  // namespace quaver::config
