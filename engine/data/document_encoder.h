#pragma once

#include <memory>

#include "engine/config/config.h"
#include "engine/data/laid_out_text.h"
#include "engine/data/record.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

class ChatTemplate;

// Documents as a shard stores them.
struct EncodedDocuments {
  std::vector<uint32_t> tokens;  // with kPromptBit on prompts
  std::vector<int64_t> starts;
  // Where the start and end tokens lie that were added to plain text, in order.
  std::vector<int64_t> added;
  Notes notes;
};

// What makes a model answer.
struct ChatPrompt {
  std::vector<int32_t> ids;
  std::string ending;  // the text that closes the answer
};

// The task that a tokenizer was made for, by its special tokens.
Task likely_task(const Tokenizer& tokenizer);

// Turns text and records into tokens, with the tokenizer's start and end tokens around each document. One
// that the text has in its place already is not added again. Several threads may use it at once.
class DocumentEncoder {
 public:
  DocumentEncoder(const Tokenizer& tokenizer, const DataConfig& data, Task task);

  // A piece of a text file, which is one document.
  void add_text(std::string text, bool is_first, bool is_last, EncodedDocuments& out) const;
  // A record with empty text adds nothing, and neither does one that throws InputError.
  void add_record(Record record, EncodedDocuments& out) const;

  // What an answer follows in training: the prompt of a pair, or `chat` and the start of the next turn.
  std::vector<int32_t> prompt(std::string text) const;
  ChatPrompt chat_prompt(Chat chat) const;

  bool has_template() const { return template_ != nullptr; }
  // Differs between encoders that may give other ids for the same tokenizer and record.
  uint64_t fingerprint() const;

 private:
  void add_plain(std::string& text, bool opens, std::span<const int32_t> closing,
                 EncodedDocuments& out) const;
  void add_pair(Record& record, std::vector<uint32_t>& tokens) const;
  void add_chat(Chat& chat, std::vector<uint32_t>& tokens, Notes& notes) const;
  void escape(Chat& chat, Notes& notes) const;
  // These complete the example that lies in `tokens` from `first` on.
  void open(std::size_t first, std::vector<uint32_t>& tokens) const;
  void close(std::size_t first, bool is_prompt, std::vector<uint32_t>& tokens) const;

  const Tokenizer& tokenizer_;
  Task task_;
  std::shared_ptr<const ChatTemplate> template_;  // if null, chats have `format_`
  ChatFormat format_;
  std::string ending_;  // of the format's answers
  SpecialTokenUse special_tokens_;
  std::vector<int32_t> opening_;         // the start token, if the tokenizer's template has one
  std::vector<int32_t> closing_;         // the end-of-text or separator token, if there is one
  std::vector<int32_t> record_closing_;  // the same, or else a line end
};

}  // namespace quaver::data
