#include "engine/data/document_encoder.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/config/spelling.h"
#include "engine/data/token_view.h"

namespace quaver::data {
namespace {

void append(std::span<const int32_t> ids, bool is_prompt, EncodedDocuments& out) {
  const auto added = out.tokens.insert(out.tokens.end(), ids.begin(), ids.end());
  if (is_prompt) std::for_each(added, out.tokens.end(), [](uint32_t& token) { token |= kPromptBit; });
}

ChatFormat guess_format(const Tokenizer& tokenizer) {
  const auto is_one_token = [&](std::string_view text) {
    std::vector<int32_t> ids;
    tokenizer.encode(text, ids);
    return ids.size() == 1 && tokenizer.decode(ids) == text;
  };
  if (is_one_token("<|im_start|>")) return ChatFormat::chatml;
  return is_one_token("<|start_header_id|>") ? ChatFormat::llama3 : ChatFormat::plain;
}

// A message as text: `before` and `after` are never predicted, and `body` is if it is an answer.
struct Turn {
  std::string before, body, after;
};

Turn lay_out(const Message& message, ChatFormat format, bool follows_system) {
  const std::string& role = message.role;
  const std::string trimmed(config::trim(message.content));
  switch (format) {
    case ChatFormat::chatml:
      return {fmt::format("<|im_start|>{}\n", role), message.content + "<|im_end|>", "\n"};
    case ChatFormat::llama3:
      return {fmt::format("<|start_header_id|>{}<|end_header_id|>\n\n", role), trimmed + "<|eot_id|>", ""};
    case ChatFormat::llama2:
      // The tokenizer itself puts a space before the answer.
      if (role == "assistant") return {"", trimmed + ' ', ""};
      if (role == "system") return {"[INST] <<SYS>>\n", message.content, "\n<</SYS>>\n\n"};
      return {follows_system ? "" : "[INST] ", trimmed, " [/INST]"};
    default: return {role + ":\n", message.content, role == "assistant" ? "" : "\n"};
  }
}

}  // namespace

DocumentEncoder::DocumentEncoder(const Tokenizer& tokenizer, ChatFormat format)
    : tokenizer_(tokenizer), format_(format == ChatFormat::automatic ? guess_format(tokenizer) : format) {
  const SpecialTokens& special = tokenizer.special();
  const std::vector<int32_t> around = tokenizer.encode_with_template("");
  if (!around.empty() && around.front() == special.bos) opening_ = {around.front()};
  if (const auto closing = special.eos ? special.eos : special.sep) closing_ = {*closing};
  record_closing_ = closing_;
  if (closing_.empty()) tokenizer.encode("\n", record_closing_);
}

void DocumentEncoder::add(std::string_view text, bool is_prompt, EncodedDocuments& out) const {
  std::vector<int32_t> ids;
  if (!text.empty()) tokenizer_.encode(text, ids);
  append(ids, is_prompt, out);
}

void DocumentEncoder::add_text(std::string_view text, bool is_first, bool is_last,
                               EncodedDocuments& out) const {
  if (is_first) {
    out.starts.push_back(std::ssize(out.tokens));
    append(opening_, false, out);
  }
  add(text, false, out);
  if (is_last) append(closing_, false, out);
}

void DocumentEncoder::add_record(const Record& record, EncodedDocuments& out) const {
  if (record.kind == Record::Kind::text && record.text.empty()) return;
  out.starts.push_back(std::ssize(out.tokens));
  if (record.kind == Record::Kind::chat) return add_chat(record.messages, out);
  if (record.kind == Record::Kind::pair) {
    append(tokenizer_.encode_with_template(record.prompt), true, out);
  } else {
    append(opening_, false, out);
  }
  add(record.text, false, out);
  append(record_closing_, false, out);
}

void DocumentEncoder::add_chat(const std::vector<Message>& messages, EncodedDocuments& out) const {
  const bool has_own_end_token = format_ == ChatFormat::chatml || format_ == ChatFormat::llama3;
  // Text between answers is encoded in one piece, as it is when the model is prompted.
  std::string prompt;
  bool opens = true;
  bool follows_system = false;
  for (const Message& message : messages) {
    if (opens) append(opening_, true, out);
    const Turn turn = lay_out(message, format_, follows_system);
    const bool is_answer = message.role == "assistant";
    prompt += turn.before;
    if (is_answer) {
      add(prompt, true, out);
      add(turn.body, false, out);
      if (!has_own_end_token) append(record_closing_, false, out);
      prompt = turn.after;
    } else {
      prompt += turn.body + turn.after;
    }
    opens = is_answer && format_ == ChatFormat::llama2;
    follows_system = message.role == "system";
  }
  add(prompt, true, out);
}

}  // namespace quaver::data
