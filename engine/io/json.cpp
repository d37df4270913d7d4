#include "engine/io/json.h"

#include <limits>
#include <unordered_set>
#include <vector>

#include "core/error.h"

namespace quaver {
namespace {

// Finds what the library's own parser lets through, before any tree is built.
class Checker final : public nlohmann::json_sax<Json> {
 public:
  explicit Checker(std::string_view place) : place_(place) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (keys_.back().insert(name).second) return true;
    throw InputError("{}: the key {:.200} appears twice", place_, json_quote(name));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    // The message starts with the library's own code for it, in brackets.
    const std::string_view message = error.what();
    throw InputError("{}: not valid JSON: {}", place_, message.substr(message.find("] ") + 2, 300));
  }

 private:
  bool enter() {
    if (keys_.size() == kMaxJsonDepth) {
      throw InputError("{}: nested deeper than the limit of {} levels", place_, kMaxJsonDepth);
    }
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::string_view place_;
  std::vector<std::unordered_set<std::string>> keys_;  // of each open object or array
};

}  // namespace

Json parse_json_object(std::string_view text, std::string_view place) {
  // The library takes a zero byte for the end of the text.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw InputError("{}: not valid JSON: a zero byte at offset {}", place, zero);
  }
  Checker checker(place);
  Json::sax_parse(text, &checker);
  Json value = Json::parse(text);
  if (!value.is_object()) throw InputError("{}: expected a JSON object, found {}", place, value.type_name());
  return value;
}

const Json& json_member(const Json& object, const char* key, Json::value_t type, std::string_view place) {
  const auto member = object.find(key);
  if (member == object.end()) throw InputError("{}: \"{}\" is missing", place, key);
  if (type == Json::value_t::number_unsigned && !is_count(*member)) {
    throw InputError("{}: \"{}\" must be a whole number from 0 to 2^63 - 1", place, key);
  }
  if (member->type() != type) {
    throw InputError("{}: \"{}\" has type {}, expected {}", place, key, member->type_name(),
                     Json(type).type_name());
  }
  return *member;
}

bool is_count(const Json& value) {
  return value.is_number_unsigned() && value.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
}

std::string json_quote(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace quaver
