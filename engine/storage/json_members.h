#pragma once

#include <charconv>
#include <string>

#include "core/error.h"
#include "engine/io/json.h"

// The kinds of value in a checkpoint's JSON files. Each throws InputError that starts with `place`.
namespace quaver {

inline int64_t count_member(const Json& object, const char* key, const std::string& place) {
  return json_member(object, key, Json::value_t::number_unsigned, place).get<int64_t>();
}

inline std::string string_member(const Json& object, const char* key, const std::string& place) {
  return json_member(object, key, Json::value_t::string, place).get<std::string>();
}

inline uint64_t checksum_member(const Json& object, const char* key, const std::string& place) {
  constexpr size_t kDigits = 16;
  const std::string digits = string_member(object, key, place);
  const char* end = digits.data() + digits.size();
  uint64_t checksum = 0;
  if (digits.size() != kDigits || std::from_chars(digits.data(), end, checksum, 16).ptr != end)
    throw InputError("{}: \"{}\" must be {} hexadecimal digits", place, key, kDigits);
  return checksum;
}

}  // namespace quaver
