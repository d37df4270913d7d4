#include "engine/data/record.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/data/messages.h"

namespace quaver::data {
namespace {

constexpr auto kChatNames = std::to_array<std::string_view>({"messages", "conversations"});
// The names of a prompt and its answer, in the order in which they are tried.
constexpr auto kPairNames = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"prompt", "completion"}, {"source", "target"}, {"instruction", "output"}, {"input", "output"}});
constexpr auto kVariableNames =
    std::to_array<std::string_view>({"chat_template_kwargs", "tools", "documents"});

class FormReader {
 public:
  FormReader(RecordFields& fields, bool for_template) : fields_(fields), for_template_(for_template) {}

  Record read() {
    const FieldNames& names = fields_.names();
    const auto is_named = [&](std::string_view ours) { return names.contains(ours); };
    if (names.empty()) return usual_form();
    // Of several forms that data.fields names, a record has the first that it can.
    const bool may_be_text = is_named("text") && fields_.find("text") != nullptr;
    const bool may_be_pair = is_named("prompt") || is_named("completion");
    if (is_named("messages") && (fields_.find("messages") != nullptr || !(may_be_pair || may_be_text)))
      return chat(fields_.require("messages"));
    if (may_be_pair && !(may_be_text && fields_.find("completion") == nullptr)) {
      JsonTree* prompt = fields_.require("prompt");
      JsonTree* answer = fields_.require("completion");
      if (prompt == answer)
        throw InputError("data.fields names {} as both prompt and completion", config::excerpt(prompt->key));
      return pair(prompt, answer, false);
    }
    return is_named("text") ? Record{.text = fields_.take_text(fields_.require("text"))} : usual_form();
  }

 private:
  Record usual_form() {
    for (const std::string_view name : kChatNames) {
      if (JsonTree* list = fields_.find_theirs(name)) return chat(list);
    }
    for (const auto& [prompt_name, answer_name] : kPairNames) {
      JsonTree* prompt = fields_.find_theirs(prompt_name);
      if (JsonTree* answer = prompt != nullptr ? fields_.find_theirs(answer_name) : nullptr)
        return pair(prompt, answer, prompt_name == "instruction");
    }
    if (JsonTree* text = fields_.find_theirs("text")) return {.text = fields_.take_text(text)};
    throw InputError(
        R"(expected "text", "prompt" and "completion", "source" and "target", or "messages"; {})",
        fields_.advice({"messages", "prompt", "completion", "text"}));
  }

  Record pair(JsonTree* prompt, JsonTree* answer, bool has_input) {
    if (prompt->is_array() && answer->is_array()) return chat(answer, prompt);
    Record record{.kind = Record::Kind::pair, .text = fields_.take_text(answer)};
    const std::string question = fields_.take_text(prompt);
    for (const Message& message : context(true)) record.prompt.append(message.content()) += "\n\n";
    record.prompt += question;
    if (has_input) {
      JsonTree* input = fields_.find_theirs("input");
      const std::string detail = input != nullptr ? fields_.take_text(input) : "";
      record.prompt += detail.empty() ? "\n\n" : "\n\n" + detail + "\n\n";
    }
    return record;
  }

  // The answers among `lead` are read but not trained.
  Record chat(JsonTree* list, JsonTree* lead = nullptr) {
    std::vector<Message> own;
    for (JsonTree* field : {lead, list}) {
      if (field == nullptr) continue;
      JsonTree value = fields_.take(field);
      for (Message& message : take_messages(value, fields_.notes())) {
        message.is_trained = message.is_trained && field == list;
        own.push_back(std::move(message));
      }
    }
    const bool has_system = own.front().role == "system";
    std::vector<Message> before = context(!has_system);
    own.insert(own.begin() + int{has_system}, std::move_iterator(before.begin()),
               std::move_iterator(before.end()));
    Record record{.kind = Record::Kind::chat, .chat = {std::move(own)}};
    if (for_template_) record.chat.variables = take_chat_variables(fields_);
    return record;
  }

  // The system text and earlier turns that lie beside an example. What has no place is warned of.
  std::vector<Message> context(bool with_system) {
    std::vector<Message> messages;
    if (JsonTree* system = fields_.find("system")) {
      if (system->is_string() && (with_system || system->text.empty())) {
        if (std::string text = fields_.take_text(system); !text.empty())
          messages.push_back(Message::of("system", std::move(text)));
      } else {
        Notes::add_name(fields_.notes().lost_context, system->key);
      }
    }
    if (JsonTree* tools = for_template_ ? nullptr : fields_.find("tools");
        tools != nullptr && (!tools->children.empty() || !tools->text.empty()))
      Notes::add_name(fields_.notes().lost_context, tools->key);
    if (JsonTree* history = fields_.find("history")) add_history(*history, messages);
    return messages;
  }

  // Pairs of a question and its answer, or messages.
  void add_history(JsonTree& history, std::vector<Message>& messages) {
    const auto is_turn = [](const JsonTree& turn) {
      return turn.is_array() && turn.children.size() == 2 &&
             std::ranges::all_of(turn.children, &JsonTree::is_string);
    };
    const auto is_message = [](const JsonTree& turn) { return turn.find("role") != nullptr; };
    if (config::trim(history.text).starts_with("[[") || history.text == "[]") unpack_json(history);
    const std::size_t first = messages.size();
    if (history.is_array() && std::ranges::all_of(history.children, is_turn)) {
      JsonTree turns = fields_.take(&history);
      for (JsonTree& turn : turns.children) {
        messages.push_back(Message::of("user", std::move(turn.children[0].text)));
        messages.push_back(Message::of("assistant", std::move(turn.children[1].text)));
      }
    } else if (history.is_array() && std::ranges::all_of(history.children, is_message)) {
      JsonTree turns = fields_.take(&history);
      for (Message& message : take_messages(turns, fields_.notes())) messages.push_back(std::move(message));
    } else if (!history.is_string() || !history.text.empty()) {
      Notes::add_name(fields_.notes().lost_context, history.key);
    }
    for (std::size_t i = first; i < messages.size(); ++i) messages[i].is_trained = false;
  }

  RecordFields& fields_;
  bool for_template_;
};

std::string_view text_of_member(const JsonTree& members, std::string_view name) {
  const JsonTree* member = members.find(name);
  return member != nullptr && member->is_string() ? std::string_view(member->text) : "";
}

}  // namespace

Message Message::of(const std::string& role, std::string content) {
  Message message{role, {JsonTree::Kind::object}};
  message.members.set("role", JsonTree::string(role));
  message.members.set("content", JsonTree::string(std::move(content)));
  return message;
}

std::string_view Message::content() const { return text_of_member(members, "content"); }
std::string_view Message::reasoning() const { return text_of_member(members, "reasoning_content"); }

JsonTree take_chat_variables(RecordFields& fields) {
  JsonTree variables{JsonTree::Kind::object};
  for (const std::string_view name : kVariableNames) {
    JsonTree* field = fields.find(name);
    if (field == nullptr) continue;
    JsonTree value = fields.take(field);
    if (value.is_string() && value.text.empty()) continue;
    unpack_json(value);
    const bool is_list = name != kVariableNames[0];
    if (is_list ? !value.is_array() : !value.is_object()) {
      throw InputError("\"{}\" must be {}, found {}", name, is_list ? "a list" : "an object",
                       value.type_name());
    }
    if (name == "tools") std::ranges::for_each(value.children, unpack_json);
    is_list ? variables.set(name, std::move(value)) : void(variables = std::move(value));
  }
  return variables;
}

Record read_record(RecordFields& fields, bool for_template) {
  return FormReader(fields, for_template).read();
}

std::vector<std::string> fields_of_records() {
  std::vector<std::string> names{"text", "system", "history"};
  names.insert(names.end(), kChatNames.begin(), kChatNames.end());
  names.insert(names.end(), kVariableNames.begin(), kVariableNames.end());
  for (const auto& [prompt, answer] : kPairNames) {
    names.emplace_back(prompt);
    names.emplace_back(answer);
  }
  return names;
}

}  // namespace quaver::data
