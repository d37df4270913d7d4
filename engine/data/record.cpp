#include "engine/data/record.h"

#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "engine/config/spelling.h"

namespace quaver::data {
namespace {

using nlohmann::json;

// The names of a prompt and its answer, in the order in which they are tried.
constexpr std::array<std::pair<const char*, const char*>, 4> kPairs = {
    {{"prompt", "completion"}, {"source", "target"}, {"instruction", "output"}, {"input", "output"}}};

// The parser has no limit of its own, and each open bracket costs it a hundred bytes.
void check_nesting(std::string_view line) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      i += std::size_t{letter == '\\'};
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kMostJsonNesting) {
      throw InputError("nested deeper than the limit of {}", kMostJsonNesting);
    }
  }
}

json parse_object(std::string_view line) {
  constexpr std::string_view kRule = "JSON Lines has one whole object a line";
  check_nesting(line);
  const std::string_view trimmed = config::trim(line);
  if (trimmed.starts_with('[')) throw InputError("a JSON array; {} (`jq -c '.[]'` converts it)", kRule);
  try {
    json value = json::parse(line);
    if (!value.is_object()) throw InputError("a JSON {}; {}", value.type_name(), kRule);
    return value;
  } catch (const json::exception& error) {
    // "[json.exception...] parse error at line 1, column 9: cause; last read: ..."
    std::string_view cause = error.what();
    const std::size_t column = cause.find("column");
    cause.remove_prefix(column == std::string_view::npos ? cause.find(' ') + 1 : column);
    throw InputError("not valid JSON: {}; {}",
                     cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200)), kRule);
  }
}

// The member called `name` in any letter case. One that is null counts as absent.
json* member(json& object, std::string_view name) {
  json* found = nullptr;
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    if (entry->is_null() || entry.key().size() != name.size()) continue;
    if (entry.key() == name) return &*entry;
    if (config::lower_case(entry.key()) == name) found = &*entry;
  }
  return found;
}

std::string take_string(json* value, std::string_view name) {
  if (value == nullptr) throw InputError("\"{}\" is missing or null", name);
  if (!value->is_string()) throw InputError("\"{}\" must be a string, found {}", name, value->type_name());
  return std::move(value->get_ref<std::string&>());
}

std::string take_role(json& message) {
  json* role = member(message, "role");
  const std::string name =
      config::lower_case(take_string(role != nullptr ? role : member(message, "from"), "role"));
  if (name == "user" || name == "human") return "user";
  if (name == "assistant" || name == "gpt" || name == "model") return "assistant";
  if (name == "system" || name == "developer") return "system";
  if (name == "tool") return "tool";
  throw InputError("the role {} is not system, user, assistant or tool", config::excerpt(name));
}

// A string, or a list of parts that each have a "text".
std::string take_content(json& message) {
  if (const json* calls = member(message, "tool_calls"); calls != nullptr && !calls->empty()) {
    throw InputError("\"tool_calls\" has no place in the chat formats; write the call into \"content\"");
  }
  json* content = member(message, "content");
  if (content == nullptr) content = member(message, "value");
  if (content == nullptr || !content->is_array()) return take_string(content, "content");
  std::string text;
  for (json& part : *content) text += take_string(part.is_object() ? member(part, "text") : &part, "text");
  return text;
}

std::vector<Message> take_messages(json& list) {
  if (!list.is_array()) throw InputError("\"messages\" must be a list, found {}", list.type_name());
  std::vector<Message> messages;
  for (json& message : list) {
    if (!message.is_object()) throw InputError("a message must be an object, found {}", message.type_name());
    messages.push_back({take_role(message), take_content(message)});
  }
  return messages;
}

}  // namespace

Record parse_record(std::string_view line) {
  json object = parse_object(line);
  for (const char* name : {"messages", "conversations"}) {
    if (json* list = member(object, name))
      return {.kind = Record::Kind::chat, .messages = take_messages(*list)};
  }
  for (const auto& [prompt_name, answer_name] : kPairs) {
    json* prompt = member(object, prompt_name);
    json* answer = member(object, answer_name);
    if (prompt == nullptr || answer == nullptr) continue;
    Record record{Record::Kind::pair, take_string(answer, answer_name), take_string(prompt, prompt_name)};
    if (json* input = member(object, "input");
        input != nullptr && std::string_view(prompt_name) == "instruction") {
      const std::string detail = take_string(input, "input");
      if (!detail.empty()) record.prompt += "\n\n" + detail;
    }
    if (std::string_view(prompt_name) == "instruction") record.prompt += "\n\n";
    return record;
  }
  if (json* text = member(object, "text")) return {.text = take_string(text, "text")};

  std::vector<std::string> keys;
  for (auto entry = object.begin(); entry != object.end() && keys.size() < 8; ++entry) {
    keys.push_back(config::excerpt(entry.key()) + (entry->is_null() ? " (null)" : ""));
  }
  throw InputError(
      R"(expected "text", "prompt" and "completion", "source" and "target", or "messages"; found {})",
      keys.empty() ? "no keys" : config::join(keys, ", "));
}

}  // namespace quaver::data
