#include "engine/data/record.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/io/json_tree.h"

namespace quaver::data {
namespace {

// The names of a prompt and its answer, in the order in which they are tried.
constexpr std::array<std::pair<const char*, const char*>, 4> kPairs = {
    {{"prompt", "completion"}, {"source", "target"}, {"instruction", "output"}, {"input", "output"}}};

JsonTree parse_object(std::string_view line) {
  const std::string_view trimmed = config::trim(line);
  if (trimmed.starts_with('[') || trimmed == "{") {
    throw InputError("JSON Lines has one whole object a line; `jq -c` converts other JSON");
  }
  if (trimmed.starts_with("```") || trimmed.starts_with('#') || trimmed.starts_with("//")) {
    throw InputError("JSON Lines has no comments or Markdown code fences; remove the line");
  }
  // Files that were joined end to end keep their byte order marks.
  constexpr std::string_view kMark = "\uFEFF";
  return parse_json_tree(line.starts_with(kMark) ? line.substr(kMark.size()) : line);
}

// The member called `name` in any letter case. One that is null counts as absent.
JsonTree* member(JsonTree& object, std::string_view name) {
  JsonTree* found = nullptr;
  for (JsonTree& entry : object.children) {
    if (entry.is_null() || entry.key.size() != name.size()) continue;
    if (entry.key == name) return &entry;
    if (config::lower_case(entry.key) == name) found = &entry;
  }
  return found;
}

std::string take_string(JsonTree* value, std::string_view name) {
  if (value == nullptr) throw InputError("\"{}\" is missing or null", name);
  if (!value->is_string()) throw InputError("\"{}\" must be a string, found {}", name, value->type_name());
  return std::move(value->text);
}

std::string take_role(JsonTree& message) {
  JsonTree* role = member(message, "role");
  const std::string name =
      config::lower_case(take_string(role != nullptr ? role : member(message, "from"), "role"));
  if (name == "user" || name == "human") return "user";
  if (name == "assistant" || name == "gpt" || name == "model") return "assistant";
  if (name == "system" || name == "developer") return "system";
  if (name == "tool") return "tool";
  throw InputError("the role {} is not system, user, assistant or tool", config::excerpt(name));
}

// A string, or a list of parts that each have a "text".
std::string take_content(JsonTree& message) {
  if (const JsonTree* calls = member(message, "tool_calls"); calls != nullptr && !calls->children.empty()) {
    throw InputError("\"tool_calls\" has no place in the chat formats; write the call into \"content\"");
  }
  JsonTree* content = member(message, "content");
  if (content == nullptr) content = member(message, "value");
  if (content == nullptr || !content->is_array()) return take_string(content, "content");
  std::string text;
  for (JsonTree& part : content->children)
    text += take_string(part.is_object() ? member(part, "text") : &part, "text");
  return text;
}

std::vector<Message> take_messages(JsonTree& list) {
  if (!list.is_array()) throw InputError("\"messages\" must be a list, found {}", list.type_name());
  if (list.children.empty()) throw InputError("\"messages\" is empty");
  std::vector<Message> messages;
  for (JsonTree& message : list.children) {
    if (!message.is_object()) throw InputError("a message must be an object, found {}", message.type_name());
    messages.push_back({take_role(message), take_content(message)});
  }
  return messages;
}

}  // namespace

Record parse_record(std::string_view line) {
  JsonTree object = parse_object(line);
  for (const char* name : {"messages", "conversations"}) {
    if (JsonTree* list = member(object, name))
      return {.kind = Record::Kind::chat, .messages = take_messages(*list)};
  }
  for (const auto& [prompt_name, answer_name] : kPairs) {
    JsonTree* prompt = member(object, prompt_name);
    JsonTree* answer = member(object, answer_name);
    if (prompt == nullptr || answer == nullptr) continue;
    Record record{Record::Kind::pair, take_string(answer, answer_name), take_string(prompt, prompt_name)};
    if (std::string_view(prompt_name) == "instruction") {
      JsonTree* input = member(object, "input");
      const std::string detail = input != nullptr ? take_string(input, "input") : "";
      record.prompt += detail.empty() ? "\n\n" : "\n\n" + detail + "\n\n";
    }
    return record;
  }
  if (JsonTree* text = member(object, "text")) return {.text = take_string(text, "text")};

  std::vector<std::string> keys;
  for (const JsonTree& entry : object.children)
    keys.push_back(config::excerpt(entry.key) + (entry.is_null() ? " (null)" : ""));
  std::ranges::sort(keys);
  keys.resize(std::min<std::size_t>(keys.size(), 8));
  throw InputError(
      R"(expected "text", "prompt" and "completion", "source" and "target", or "messages"; found {})",
      keys.empty() ? "no keys" : config::join(keys, ", "));
}

}  // namespace quaver::data
