#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace quaver {

// A value in a JSON file that somebody else wrote. It knows its place, so that a wrong type or range is an
// InputError such as `tokenizer.json: model.merges[7]: expected a string, found 3`.
class JsonValue {
 public:
  // `text` holds an object, and `file` names it in errors.
  static JsonValue parse(std::string_view text, std::string file);

  // False for null, which an absent member also is.
  explicit operator bool() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  // Whether an object has the member, even as null.
  bool has(std::string_view key) const;

  // A member of an object. Every member of null is null.
  JsonValue operator[](std::string_view key) const;
  // Null counts as an empty array and as an empty object.
  std::vector<JsonValue> elements() const;
  void for_each_member(const std::function<void(const std::string&, const JsonValue&)>& visit) const;

  const std::string& string() const;
  bool boolean() const;
  double number() const;
  std::int64_t integer(std::int64_t min, std::int64_t max) const;
  std::string string_or(std::string_view fallback) const { return *this ? string() : std::string(fallback); }
  bool boolean_or(bool fallback) const { return *this ? boolean() : fallback; }
  double number_or(double fallback) const { return *this ? number() : fallback; }

  // The value as JSON text.
  std::string dump() const;
  // File and path, as errors begin.
  std::string place() const;
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  struct Document;
  JsonValue(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path)
      : document_(std::move(document)), value_(value), path_(std::move(path)) {}
  JsonValue member(std::string_view key, const nlohmann::json* value) const;
  void expect(bool holds, std::string_view what) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;  // never a null pointer
  std::string path_;
};

}  // namespace quaver
