#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// JSON in bulk, such as the records of a data set, read by simdjson.
namespace quaver {

// A value, with the members of its objects in their order.
struct JsonTree {
  enum class Kind : std::uint8_t { null, boolean, number, string, array, object };

  static JsonTree string(std::string text, std::string key = {}) {
    return {Kind::string, std::move(key), std::move(text)};
  }

  bool is_null() const { return kind == Kind::null; }
  bool is_string() const { return kind == Kind::string; }
  bool is_array() const { return kind == Kind::array; }
  bool is_object() const { return kind == Kind::object; }
  const char* type_name() const;

  // The member with exactly this key, or null.
  const JsonTree* find(std::string_view name) const;
  JsonTree* find(std::string_view name);
  // Replaces the member, or adds it at the end.
  void set(std::string_view name, JsonTree value);

  Kind kind = Kind::null;
  std::string key;   // of a member of an object
  std::string text;  // a string, or how a number or boolean is spelled
  std::vector<JsonTree> children;
};

// `text` holds an object or an array. Bad syntax, a repeated key or deep nesting is an InputError that has
// the cause alone. Several threads may call it at once.
JsonTree parse_json_tree(std::string_view text);

bool is_valid_utf8(std::string_view text);

}  // namespace quaver
