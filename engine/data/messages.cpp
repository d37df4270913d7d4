#include "engine/data/messages.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "engine/config/spelling.h"

namespace quaver::data {
namespace {

struct RoleName {
  std::string_view given, role;
  bool is_kept = false;  // some templates tell it from its role
};
constexpr auto kRoleNames = std::to_array<RoleName>({{"user", "user"},
                                                     {"human", "user"},
                                                     {"assistant", "assistant"},
                                                     {"gpt", "assistant"},
                                                     {"model", "assistant"},
                                                     {"system", "system"},
                                                     {"developer", "system", true},
                                                     {"tool", "tool"},
                                                     {"observation", "tool"},
                                                     {"ipython", "tool", true},
                                                     {"function", "tool", true}});

// The member `name`, or else `other`, renamed to `name`.
JsonTree* renamed_field(JsonTree& message, const char* name, const char* other) {
  JsonTree* field = find_field(message, name);
  if (field == nullptr) field = find_field(message, other);
  if (field == nullptr || field->key == name) return field;
  message.set(name, std::exchange(*field, {}));
  return message.find(name);
}

std::string settle_role(JsonTree& members) {
  JsonTree* field = renamed_field(members, "role", "from");
  const std::string given = config::lower_case(config::trim(take_string(field, "role")));
  const auto name = std::ranges::find(kRoleNames, given, &RoleName::given);
  if (name == kRoleNames.end())
    throw InputError("the role {} is not system, user, assistant or tool", config::excerpt(given));
  field->text = name->is_kept ? name->given : name->role;
  return std::string(name->role);
}

// A string, or a list of parts that each have a "text".
void settle_content(JsonTree& members, bool may_lack) {
  JsonTree* content = renamed_field(members, "content", "value");
  if (content == nullptr && may_lack) return;
  std::string text;
  if (content != nullptr && content->is_array()) {
    for (JsonTree& part : content->children)
      text += take_string(part.is_object() ? find_field(part, "text") : &part, "text");
  } else {
    text = take_string(content, "content");
  }
  *content = JsonTree::string(std::move(text), "content");
}

// Whether there are any. Templates take arguments as an object, and OpenAI's logs hold them as text.
bool settle_tool_calls(JsonTree& members) {
  JsonTree* calls = renamed_field(members, "tool_calls", "tool_calls");
  if (calls == nullptr) return false;
  unpack_json(*calls);
  if (!calls->is_array()) throw InputError("\"tool_calls\" must be a list, found {}", calls->type_name());
  for (JsonTree& call : calls->children) {
    JsonTree* function = call.find("function");
    if (JsonTree* arguments = (function != nullptr ? *function : call).find("arguments"))
      unpack_json(*arguments);
  }
  return !calls->children.empty();
}

void settle_reasoning(JsonTree& members) {
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const JsonTree* field = find_field(members, name);
    if (field == nullptr || !field->is_string()) continue;
    const JsonTree reasoning = *field;
    members.set("reasoning_content", reasoning);
    members.set("thinking", reasoning);
    return;
  }
}

bool is_trained(JsonTree& members, Notes& notes) {
  const JsonTree* field = find_field(members, "weight");
  if (field == nullptr) return true;
  const std::optional<double> weight = field->kind == JsonTree::Kind::boolean
                                           ? std::optional<double>(field->text == "true" ? 1 : 0)
                                           : config::parse_real(field->text);
  notes.odd_weights += int64_t{!weight || (*weight != 0 && *weight != 1)};
  return weight != 0;
}

}  // namespace

std::vector<Message> take_messages(JsonTree& list, Notes& notes) {
  unpack_json(list);
  const std::string name = config::excerpt(list.key);
  if (!list.is_array()) throw InputError("{} must be a list, found {}", name, list.type_name());
  if (list.children.empty()) throw InputError("{} is empty", name);
  std::vector<Message> messages;
  for (JsonTree& members : list.children) {
    unpack_json(members);
    if (!members.is_object()) throw InputError("a message must be an object, found {}", members.type_name());
    Message message{.role = settle_role(members)};
    settle_content(members, settle_tool_calls(members));
    if (message.is_answer()) {
      settle_reasoning(members);
      message.is_trained = is_trained(members, notes);
    }
    // As in `transformers`. What was renamed is null too.
    std::erase_if(members.children, [](const JsonTree& member) { return member.is_null(); });
    message.members = std::move(members);
    messages.push_back(std::move(message));
  }
  return messages;
}

}  // namespace quaver::data
