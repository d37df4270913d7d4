#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace quaver::cli {

using JsonObject = nlohmann::ordered_json;

// A number that is not finite becomes null, and bad UTF-8 becomes U+FFFD.
inline std::string json_line(const JsonObject& object) {
  return object.dump(-1, ' ', false, JsonObject::error_handler_t::replace) + '\n';
}

inline void print_json(const JsonObject& object) { fmt::print("{}", json_line(object)); }

// For text that a person watches arrive.
inline void print_now(std::string_view text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

}  // namespace quaver::cli
