#include "engine/data/record.h"

#include <array>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/io/json.h"

namespace quaver::data {
namespace {

// The names of a prompt and its answer, in the order in which they are tried.
constexpr std::array<std::pair<const char*, const char*>, 4> kPairs = {
    {{"prompt", "completion"}, {"source", "target"}, {"instruction", "output"}, {"input", "output"}}};

Json parse_object(std::string_view line) {
  const std::string_view trimmed = config::trim(line);
  if (trimmed.starts_with('[') || trimmed == "{") {
    throw InputError("JSON Lines has one whole object a line; `jq -c` converts other JSON");
  }
  if (trimmed.starts_with("```") || trimmed.starts_with('#') || trimmed.starts_with("//")) {
    throw InputError("JSON Lines has no comments or Markdown code fences; remove the line");
  }
  try {
    return parse_json_object(line, "");
  } catch (const InputError& error) {
    // The parser sees one line, and calls it line 1.
    constexpr std::string_view kWrongLine = "line 1, ";
    std::string cause = std::string(error.what()).substr(std::size(": ") - 1);
    if (const std::size_t at = cause.find(kWrongLine); at != std::string::npos)
      cause.erase(at, kWrongLine.size());
    throw InputError("{}", cause);
  }
}

// The member called `name` in any letter case. One that is null counts as absent.
Json* member(Json& object, std::string_view name) {
  Json* found = nullptr;
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    if (entry->is_null() || entry.key().size() != name.size()) continue;
    if (entry.key() == name) return &*entry;
    if (config::lower_case(entry.key()) == name) found = &*entry;
  }
  return found;
}

std::string take_string(Json* value, std::string_view name) {
  if (value == nullptr) throw InputError("\"{}\" is missing or null", name);
  if (!value->is_string()) throw InputError("\"{}\" must be a string, found {}", name, value->type_name());
  return std::move(value->get_ref<std::string&>());
}

std::string take_role(Json& message) {
  Json* role = member(message, "role");
  const std::string name =
      config::lower_case(take_string(role != nullptr ? role : member(message, "from"), "role"));
  if (name == "user" || name == "human") return "user";
  if (name == "assistant" || name == "gpt" || name == "model") return "assistant";
  if (name == "system" || name == "developer") return "system";
  if (name == "tool") return "tool";
  throw InputError("the role {} is not system, user, assistant or tool", config::excerpt(name));
}

// A string, or a list of parts that each have a "text".
std::string take_content(Json& message) {
  if (const Json* calls = member(message, "tool_calls"); calls != nullptr && !calls->empty()) {
    throw InputError("\"tool_calls\" has no place in the chat formats; write the call into \"content\"");
  }
  Json* content = member(message, "content");
  if (content == nullptr) content = member(message, "value");
  if (content == nullptr || !content->is_array()) return take_string(content, "content");
  std::string text;
  for (Json& part : *content) text += take_string(part.is_object() ? member(part, "text") : &part, "text");
  return text;
}

std::vector<Message> take_messages(Json& list) {
  if (!list.is_array()) throw InputError("\"messages\" must be a list, found {}", list.type_name());
  if (list.empty()) throw InputError("\"messages\" is empty");
  std::vector<Message> messages;
  for (Json& message : list) {
    if (!message.is_object()) throw InputError("a message must be an object, found {}", message.type_name());
    messages.push_back({take_role(message), take_content(message)});
  }
  return messages;
}

}  // namespace

Record parse_record(std::string_view line) {
  Json object = parse_object(line);
  for (const char* name : {"messages", "conversations"}) {
    if (Json* list = member(object, name))
      return {.kind = Record::Kind::chat, .messages = take_messages(*list)};
  }
  for (const auto& [prompt_name, answer_name] : kPairs) {
    Json* prompt = member(object, prompt_name);
    Json* answer = member(object, answer_name);
    if (prompt == nullptr || answer == nullptr) continue;
    Record record{Record::Kind::pair, take_string(answer, answer_name), take_string(prompt, prompt_name)};
    if (std::string_view(prompt_name) == "instruction") {
      Json* input = member(object, "input");
      const std::string detail = input != nullptr ? take_string(input, "input") : "";
      record.prompt += detail.empty() ? "\n\n" : "\n\n" + detail + "\n\n";
    }
    return record;
  }
  if (Json* text = member(object, "text")) return {.text = take_string(text, "text")};

  std::vector<std::string> keys;
  for (auto entry = object.begin(); entry != object.end() && keys.size() < 8; ++entry) {
    keys.push_back(config::excerpt(entry.key()) + (entry->is_null() ? " (null)" : ""));
  }
  throw InputError(
      R"(expected "text", "prompt" and "completion", "source" and "target", or "messages"; found {})",
      keys.empty() ? "no keys" : config::join(keys, ", "));
}

}  // namespace quaver::data
