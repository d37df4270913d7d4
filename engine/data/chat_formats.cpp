#include "engine/data/chat_formats.h"

#include "core/error.h"
#include "engine/config/spelling.h"

namespace quaver::data {
namespace {

// A message as text: `before` and `after` are never predicted, and `body` is if it is an answer.
struct Turn {
  std::string before, body, after;
};

std::string ended(std::string text, std::string_view ending) {
  return text.ends_with(ending) ? text : text.append(ending);
}

Turn turn_of(const Message& message, ChatFormat format, std::string_view ending, bool follows_system) {
  const std::string& role = message.role;
  const std::string content(message.content());
  const std::string trimmed(config::trim(content));
  switch (format) {
    case ChatFormat::chatml: return {fmt::format("<|im_start|>{}\n", role), ended(content, ending), "\n"};
    case ChatFormat::llama3:
      return {fmt::format("<|start_header_id|>{}<|end_header_id|>\n\n", role), ended(trimmed, ending), ""};
    case ChatFormat::llama2:
      // The tokenizer itself puts a space before the answer.
      if (role == "assistant") return {"", trimmed + ' ', ""};
      if (role == "system") return {"[INST] <<SYS>>\n", content, "\n<</SYS>>\n\n"};
      return {follows_system ? "" : "[INST] ", trimmed, " [/INST]"};
    default:
      if (role == "assistant") return {"assistant:\n", ended(content, ending), ""};
      return {role + ":\n", content, "\n"};
  }
}

}  // namespace

ChatFormat guess_format(const Tokenizer& tokenizer) {
  const auto is_one_token = [&](std::string_view text) {
    std::vector<int32_t> ids;
    tokenizer.encode(text, ids);
    return ids.size() == 1 && tokenizer.decode(ids) == text;
  };
  if (is_one_token("<|im_start|>")) return ChatFormat::chatml;
  return is_one_token("<|start_header_id|>") ? ChatFormat::llama3 : ChatFormat::plain;
}

std::string spelled_ending(ChatFormat format, const Tokenizer& tokenizer) {
  if (format == ChatFormat::chatml) return "<|im_end|>";
  if (format == ChatFormat::llama3) return "<|eot_id|>";
  const std::optional<int32_t> end = tokenizer.special().eos;
  if (format == ChatFormat::llama2 || !end) return {};
  const std::string text = tokenizer.decode({&*end, 1});
  std::vector<int32_t> ids;
  tokenizer.encode(text, ids);
  return ids == std::vector{*end} ? text : "";
}

std::vector<LaidOutText> lay_out(const std::vector<Message>& messages, ChatFormat format,
                                 std::string_view ending, Notes& notes) {
  std::vector<LaidOutText> texts;
  bool starts_text = true;
  bool follows_system = false;
  for (const Message& message : messages) {
    if (const JsonTree* calls = message.members.find("tool_calls");
        calls != nullptr && !calls->children.empty())
      throw InputError("\"tool_calls\" has no place in this chat format; write the call into \"content\"");
    notes.lost_reasoning += int64_t{!message.reasoning().empty()};
    LaidOutText& out = starts_text ? texts.emplace_back() : texts.back();
    const Turn turn = turn_of(message, format, ending, follows_system);
    out.text += turn.before;
    message.is_answer() ? out.add_answer(turn.body, message.is_trained) : void(out.text += turn.body);
    out.text += turn.after;
    starts_text = message.is_answer() && ending.empty();
    follows_system = message.role == "system";
  }
  return texts;
}

}  // namespace quaver::data
