#include "engine/io/json_value.h"

#include "core/error.h"
#include "engine/io/json.h"

namespace quaver {

struct JsonValue::Document {
  std::string file;
  Json root;
  Json absent;
};

JsonValue JsonValue::parse(std::string_view text, std::string file) {
  const auto document = std::make_shared<Document>();
  document->root = parse_json_object(text, file);
  document->file = std::move(file);
  return {document, &document->root, ""};
}

JsonValue::operator bool() const { return !value_->is_null(); }
bool JsonValue::is_string() const { return value_->is_string(); }
bool JsonValue::is_array() const { return value_->is_array(); }
bool JsonValue::is_object() const { return value_->is_object(); }
bool JsonValue::has(std::string_view key) const { return value_->contains(key); }

JsonValue JsonValue::member(std::string_view key, const Json* value) const {
  return {document_, value, std::string(path_).append(path_.empty() ? "" : ".").append(key)};
}

JsonValue JsonValue::operator[](std::string_view key) const {
  expect(is_object() || !*this, "an object");
  const auto found = value_->find(key);
  return member(key, found == value_->end() ? &document_->absent : &*found);
}

std::vector<JsonValue> JsonValue::elements() const {
  expect(is_array() || !*this, "an array");
  std::vector<JsonValue> values;
  values.reserve(value_->size());
  for (const Json& element : *value_) {
    values.push_back({document_, &element, fmt::format("{}[{}]", path_, values.size())});
  }
  return values;
}

void JsonValue::for_each_member(
    const std::function<void(const std::string&, const JsonValue&)>& visit) const {
  expect(is_object() || !*this, "an object");
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) {
    visit(entry.key(), member(entry.key(), &*entry));
  }
}

const std::string& JsonValue::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

bool JsonValue::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double JsonValue::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::int64_t JsonValue::integer(std::int64_t min, std::int64_t max) const {
  if (value_->is_number_integer()) {
    const auto result = value_->get<std::int64_t>();
    const bool wrapped = value_->is_number_unsigned() && result < 0;
    if (!wrapped && result >= min && result <= max) return result;
  }
  expect(false, fmt::format("an integer from {} to {}", min, max));
  return min;
}

std::string JsonValue::dump() const { return value_->dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string JsonValue::place() const {
  return path_.empty() ? document_->file : fmt::format("{}: {}", document_->file, path_);
}

void JsonValue::fail(std::string_view cause) const { throw InputError("{}: {}", place(), cause); }

void JsonValue::expect(bool holds, std::string_view what) const {
  if (holds) return;
  std::string found = "nothing";
  if (*this)
    found = value_->is_structured() ? fmt::format("an {}", value_->type_name()) : dump().substr(0, 60);
  fail(fmt::format("expected {}, found {}", what, found));
}

}  // namespace quaver
