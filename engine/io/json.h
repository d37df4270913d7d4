#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/portable.h"

// Strict reading of JSON. `place` starts every message, and names the file and the part of it.
namespace quaver {

using Json = nlohmann::json;

constexpr int kMaxJsonDepth = 64;

// Throws InputError for bad syntax, bad UTF-8, a repeated key, deep nesting or anything but an object.
Json parse_json_object(std::string_view text, std::string_view place);

// The member `key` of `object`. Throws InputError if it is missing or not of type `type`. An unsigned
// number is a whole one that fits int64_t.
const Json& json_member(const Json& object, const char* key, Json::value_t type, std::string_view place);

// A whole number from 0 to the largest int64_t.
bool is_count(const Json& value);

// `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_quote(std::string_view text);

}  // namespace quaver
