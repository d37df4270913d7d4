#include "engine/io/json_tree.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "engine/io/json.h"

namespace quaver {
namespace {

namespace ondemand = simdjson::ondemand;

void refuse_repeated_keys(const std::vector<JsonTree>& members) {
  thread_local std::vector<std::string_view> keys;
  keys.clear();
  for (const JsonTree& member : members) keys.emplace_back(member.key);
  std::ranges::sort(keys);
  if (const auto twin = std::ranges::adjacent_find(keys); twin != keys.end())
    throw InputError("the key {:.200} appears twice", json_quote(*twin));
}

// simdjson checks a value when it is asked for, so every one is.
void read_tree(ondemand::value value, JsonTree& tree, int depth) {
  using enum ondemand::json_type;
  const ondemand::json_type type = value.type();
  if ((type == object || type == array) && depth == kMaxJsonDepth)
    throw InputError("nested deeper than the limit of {} levels", kMaxJsonDepth);
  switch (type) {
    case object:
      tree.kind = JsonTree::Kind::object;
      tree.children.reserve(4);
      for (ondemand::field field : value.get_object()) {
        JsonTree& member = tree.children.emplace_back();
        member.key = field.unescaped_key(false).value();
        read_tree(field.value(), member, depth + 1);
      }
      if (tree.children.size() > 1) refuse_repeated_keys(tree.children);
      break;
    case array:
      tree.kind = JsonTree::Kind::array;
      for (auto element : value.get_array())
        read_tree(element.value(), tree.children.emplace_back(), depth + 1);
      break;
    case string:
      tree.kind = JsonTree::Kind::string;
      tree.text = value.get_string().value();
      break;
    case number: {
      tree.kind = JsonTree::Kind::number;
      const std::string_view spelling = value.raw_json_token();
      tree.text = spelling.substr(0, spelling.find_first_of(" \t\r\n"));
      value.get_double().value();  // which also takes an integer beyond 64 bits
      break;
    }
    case boolean:
      tree.kind = JsonTree::Kind::boolean;
      tree.text = value.get_bool().value() ? "true" : "false";
      break;
    case null:
      if (!value.is_null().value()) throw simdjson::simdjson_error(simdjson::N_ATOM_ERROR);
  }
}

// simdjson's messages have no column, and those of the parser of small files do.
[[noreturn]] void explain_syntax(std::string_view text, const char* cause) {
  std::string message = fmt::format("not valid JSON: {}", cause);
  try {
    parse_json_object(text, "");
  } catch (const InputError& error) {
    message = std::string(error.what()).substr(std::size(": ") - 1);
    // The caller knows the line.
    constexpr std::string_view kFirstLine = "line 1, ";
    if (const std::size_t at = message.find(kFirstLine); at != std::string::npos)
      message.erase(at, kFirstLine.size());
  }
  throw InputError("{}", message);
}

}  // namespace

const char* JsonTree::type_name() const {
  return std::array{"null", "boolean", "number", "string", "array", "object"}[static_cast<std::size_t>(kind)];
}

const JsonTree* JsonTree::find(std::string_view name) const {
  const auto member = std::ranges::find(children, name, &JsonTree::key);
  return is_object() && member != children.end() ? &*member : nullptr;
}

JsonTree* JsonTree::find(std::string_view name) {
  return const_cast<JsonTree*>(std::as_const(*this).find(name));
}

void JsonTree::set(std::string_view name, JsonTree value) {
  value.key = name;
  JsonTree* member = find(name);
  (member != nullptr ? *member : children.emplace_back()) = std::move(value);
}

JsonTree parse_json_tree(std::string_view text) {
  thread_local ondemand::parser parser;
  thread_local std::string padded;
  padded.assign(text).append(simdjson::SIMDJSON_PADDING, ' ');
  JsonTree tree;
  try {
    ondemand::document document = parser.iterate(padded.data(), text.size(), padded.size());
    read_tree(document.get_value(), tree, 0);
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
  } catch (const simdjson::simdjson_error& error) {
    explain_syntax(text, error.what());
  }
  return tree;
}

bool is_valid_utf8(std::string_view text) { return text.empty() || simdjson::validate_utf8(text); }

}  // namespace quaver
