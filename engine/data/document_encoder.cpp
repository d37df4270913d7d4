#include "engine/data/document_encoder.h"

#include <algorithm>
#include <utility>

#include "core/random.h"
#include "engine/data/chat_formats.h"
#include "engine/data/chat_template.h"
#include "engine/data/template_choice.h"
#include "engine/data/token_view.h"

namespace quaver::data {
namespace {

int32_t id_of(uint32_t token) { return static_cast<int32_t>(token & ~kPromptBit); }

int64_t escape_strings(const Tokenizer& tokenizer, JsonTree& tree) {
  int64_t count = tokenizer.escape_controls(tree.key) + tokenizer.escape_controls(tree.text);
  for (JsonTree& child : tree.children) count += escape_strings(tokenizer, child);
  return count;
}

}  // namespace

Task likely_task(const Tokenizer& tokenizer) {
  const SpecialTokens& special = tokenizer.special();
  const std::vector<int32_t> around = tokenizer.encode_with_template("");
  if (!special.sentinels.empty() && around.size() == 1 && around[0] == special.eos) return Task::hidden_spans;
  return special.mask && !around.empty() && around[0] == special.cls ? Task::masked_tokens : Task::next_token;
}

DocumentEncoder::DocumentEncoder(const Tokenizer& tokenizer, const DataConfig& data, Task task)
    : tokenizer_(tokenizer),
      task_(task),
      format_(data.chat_format == ChatFormat::automatic ? guess_format(tokenizer) : data.chat_format),
      ending_(spelled_ending(format_, tokenizer)),
      special_tokens_(data.special_tokens) {
  if (std::optional<std::string> source = chosen_template(data, task, tokenizer)) {
    const std::string name =
        data.chat_template ? data.chat_template->string() : "the tokenizer's chat template";
    template_ = std::make_shared<ChatTemplate>(*std::move(source), name, chat_time(data), tokenizer);
  }
  const SpecialTokens& special = tokenizer.special();
  const std::vector<int32_t> around = tokenizer.encode_with_template("");
  // A masked model's objective opens each sample itself.
  if (!around.empty() && around.front() == special.bos && task != Task::masked_tokens)
    opening_ = {around.front()};
  if (const auto closing = special.eos ? special.eos : special.sep) closing_ = {*closing};
  record_closing_ = closing_;
  if (closing_.empty()) tokenizer.encode("\n", record_closing_);
}

uint64_t DocumentEncoder::fingerprint() const {
  return random_u64(template_ ? template_->fingerprint() : static_cast<uint64_t>(format_),
                    static_cast<uint64_t>(task_), static_cast<uint64_t>(special_tokens_));
}

void DocumentEncoder::add_plain(std::string& text, bool opens, std::span<const int32_t> closing,
                                EncodedDocuments& out) const {
  if (special_tokens_ == SpecialTokenUse::text) tokenizer_.escape_controls(text);
  std::vector<int32_t> encoded;
  tokenizer_.encode_escaped(text, encoded);
  std::span<const int32_t> ids = encoded;
  const auto add_own = [&](std::span<const int32_t> own) {
    for (const int32_t id : own) {
      out.added.push_back(std::ssize(out.tokens));
      out.tokens.push_back(id);
    }
  };
  if (opens) {
    out.starts.push_back(std::ssize(out.tokens));
    if (task_ == Task::masked_tokens && ids.size() > 1 && ids.front() == tokenizer_.special().cls)
      ids = ids.subspan(1);
    if (ids.empty() || !std::ranges::equal(ids.first(1), opening_)) add_own(opening_);
  }
  append_ids(ids, false, out.tokens);
  if (ids.empty() || !std::ranges::equal(ids.last(1), closing_)) add_own(closing);
}

void DocumentEncoder::add_text(std::string text, bool is_first, bool is_last, EncodedDocuments& out) const {
  add_plain(text, is_first, is_last ? closing_ : std::span<const int32_t>(), out);
}

void DocumentEncoder::add_record(Record record, EncodedDocuments& out) const {
  const int64_t start = std::ssize(out.tokens);
  if (record.kind == Record::Kind::text) {
    record.text.empty() ? void(++out.notes.empty_records)
                        : add_plain(record.text, true, record_closing_, out);
  } else {
    record.kind == Record::Kind::pair ? add_pair(record, out.tokens)
                                      : add_chat(record.chat, out.tokens, out.notes);
    out.starts.push_back(start);
  }
  out.notes.chats += int64_t{record.kind == Record::Kind::chat};
}

void DocumentEncoder::open(std::size_t first, std::vector<uint32_t>& tokens) const {
  const std::span<const int32_t> opening = tokenizer_.opening();
  const auto present = std::span(tokens).subspan(first);
  if (std::ranges::mismatch(opening, present, {}, {}, id_of).in1 == opening.end()) return;
  const auto added =
      tokens.insert(tokens.begin() + static_cast<int64_t>(first), opening.begin(), opening.end());
  std::for_each_n(added, opening.size(), [](uint32_t& token) { token |= kPromptBit; });
}

void DocumentEncoder::close(std::size_t first, bool is_prompt, std::vector<uint32_t>& tokens) const {
  const bool is_closed = tokens.size() > first && !closing_.empty() && id_of(tokens.back()) == closing_[0] &&
                         (tokens.back() >= kPromptBit) == is_prompt;
  if (!is_closed) append_ids(record_closing_, is_prompt, tokens);
}

std::vector<int32_t> DocumentEncoder::prompt(std::string text) const {
  if (special_tokens_ == SpecialTokenUse::text) tokenizer_.escape_controls(text);
  std::vector<uint32_t> tokens;
  encode_apart(tokenizer_, {std::move(text)}, tokens);
  open(0, tokens);
  // An encoder reads its source whole, as the tokenizer's template closes it.
  if (task_ == Task::hidden_spans && tokenizer_.encode_with_template("").size() > tokenizer_.opening().size())
    close(0, true, tokens);
  std::vector<int32_t> ids(tokens.size());
  std::ranges::transform(tokens, ids.begin(), id_of);
  return ids;
}

void DocumentEncoder::add_pair(Record& record, std::vector<uint32_t>& tokens) const {
  const std::size_t first = tokens.size();
  LaidOutText example;
  if (task_ == Task::hidden_spans) {
    append_ids(prompt(std::move(record.prompt)), true, tokens);
  } else {
    example.text = std::move(record.prompt);
  }
  if (special_tokens_ == SpecialTokenUse::text) {
    tokenizer_.escape_controls(example.text);
    tokenizer_.escape_controls(record.text);
  }
  example.add_answer(record.text, true);
  encode_joined(tokenizer_, example, tokens);
  open(first, tokens);
  close(first, false, tokens);
}

void DocumentEncoder::escape(Chat& chat, Notes& notes) const {
  if (special_tokens_ == SpecialTokenUse::parse) return;
  int64_t count = escape_strings(tokenizer_, chat.variables);
  for (Message& message : chat.messages) count += escape_strings(tokenizer_, message.members);
  if (special_tokens_ == SpecialTokenUse::automatic) notes.escaped_tokens += count;
}

void DocumentEncoder::add_chat(Chat& chat, std::vector<uint32_t>& tokens, Notes& notes) const {
  escape(chat, notes);
  if (template_) {
    const LaidOutText text = template_->lay_out(chat, notes);
    return (task_ == Task::hidden_spans ? encode_apart : encode_joined)(tokenizer_, text, tokens);
  }
  const bool is_apart = task_ == Task::hidden_spans || format_ == ChatFormat::llama2;
  bool opens = true;
  for (const LaidOutText& text : lay_out(chat.messages, format_, ending_, notes)) {
    if (std::exchange(opens, format_ == ChatFormat::llama2)) append_ids(opening_, true, tokens);
    const std::size_t first = tokens.size();
    (is_apart ? encode_apart : encode_joined)(tokenizer_, text, tokens);
    if (ending_.empty() && !text.answers.empty()) close(first, !text.answers[0].is_trained, tokens);
  }
}

ChatPrompt DocumentEncoder::chat_prompt(Chat chat) const {
  Notes notes;
  ChatPrompt result;
  if (template_) {
    escape(chat, notes);
    tokenizer_.encode_escaped(template_->prompt(chat), result.ids);
    notes.warn("the prompt");
    result.ending = template_->closing();
    return result;
  }
  // A chat with an empty answer shows both what leads up to one and what ends it.
  for (Message& message : chat.messages) message.is_trained = false;
  chat.messages.push_back(Message::of("assistant", ""));
  std::vector<uint32_t> tokens;
  add_chat(chat, tokens, notes);
  notes.warn("the prompt");
  std::vector<int32_t> ending;
  for (const uint32_t token : tokens) {
    if (token < kPromptBit) ending.push_back(id_of(token));
    if (ending.empty()) result.ids.push_back(id_of(token));
  }
  result.ending = tokenizer_.decode(ending);
  return result;
}

}  // namespace quaver::data
