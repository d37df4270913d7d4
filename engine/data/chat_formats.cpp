#include "engine/data/chat_formats.h"

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/io/json.h"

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
      throw InputError(
          "\"tool_calls\" has no place in this chat format; let data.chat_format name a template that takes "
          "tools, or write the call into \"content\"");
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

std::string template_of(ChatFormat format, const Tokenizer& tokenizer) {
  const auto literal = [&](std::optional<int32_t> id, const char* otherwise) {
    return json_quote(id ? tokenizer.decode({&*id, 1}) : otherwise);
  };
  const SpecialTokens& special = tokenizer.special();
  const bool opens = !tokenizer.opening().empty() && tokenizer.opening().front() == special.bos;
  // The layouts encode some pieces apart, and some tokenizers put a space before each.
  const auto gap = [&](const std::string& left, const std::string& right) {
    std::vector<int32_t> apart, spaced;
    tokenizer.encode(left, apart);
    tokenizer.encode(right, apart);
    tokenizer.encode(left + ' ' + right, spaced);
    std::vector<int32_t> close;
    tokenizer.encode(left + right, close);
    return close != apart && spaced == apart ? " " : "";
  };
  std::string start = opens ? tokenizer.decode({&*special.bos, 1}) : "";
  const std::string sample = turn_of(Message::of("user", ""), format, "", false).before;
  start = json_quote(opens ? start + gap(start, sample) : start);
  const std::string end = literal(special.eos ? special.eos : special.sep, "\n");
  // Expressions for the three parts of a Turn, and for what precedes an answer.
  struct Parts {
    std::string before, body, after, prompt;
  };
  const std::string trimmed = R"(message.content | trim(" \t\n"))";
  Parts parts{R"(role + ":\n")", R"(message.content + ()" + end + R"( if role == "assistant" else "\n"))",
              R"("")", R"("assistant:\n")"};
  if (format == ChatFormat::chatml) {
    parts = {R"("<|im_start|>" + role + "\n")", R"(message.content + "<|im_end|>")", R"("\n")",
             R"("<|im_start|>assistant\n")"};
  } else if (format == ChatFormat::llama3) {
    parts = {R"("<|start_header_id|>" + role + "<|end_header_id|>\n\n")", trimmed + R"( + "<|eot_id|>")",
             R"("")", R"("<|start_header_id|>assistant<|end_header_id|>\n\n")"};
  } else if (format == ChatFormat::llama2) {
    const std::string answer = json_quote(gap("[/INST]", "a")) + " + " + trimmed + R"( + " " + )" + end;
    parts = {"(" + start +
                 R"( if previous == "assistant" else "") + ("[INST] <<SYS>>\n" if role == "system")"
                 R"( else "" if role == "assistant" or previous == "system" else "[INST] "))",
             R"(message.content if role == "system" else )" + answer + R"( if role == "assistant" else )" +
                 trimmed,
             R"({"system": "\n<</SYS>>\n\n", "assistant": ""}.get(role, " [/INST]"))", R"("")"};
  }
  return fmt::format(R"({{{{- {0} }}}}
{{%- set roles = {{"developer": "system", "ipython": "tool", "function": "tool"}} %}}
{{%- for message in messages %}}
  {{%- set role = roles.get(message.role, message.role) %}}
  {{%- set previous = "" if loop.first else roles.get(loop.previtem.role, loop.previtem.role) %}}
  {{{{- {1} }}}}
  {{%- if role == "assistant" %}}
    {{%- generation %}}{{{{ {2} }}}}{{% endgeneration %}}
  {{%- else %}}
    {{{{- {2} }}}}
  {{%- endif %}}
  {{{{- {3} }}}}
{{%- endfor %}}
{{%- if add_generation_prompt %}}{{{{ {4} }}}}{{% endif %}}
)",
                     start, parts.before, parts.body, parts.after, parts.prompt);
}

}  // namespace quaver::data
