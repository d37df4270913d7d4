#pragma once

#include "engine/config/config.h"
#include "engine/data/record.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

// Documents as a shard stores them.
struct EncodedDocuments {
  std::vector<uint32_t> tokens;  // with kPromptBit on prompts
  std::vector<int64_t> starts;
};

// Turns text and records into tokens, with the tokenizer's start and end tokens around each document.
class DocumentEncoder {
 public:
  DocumentEncoder(const Tokenizer& tokenizer, ChatFormat format);

  // A piece of a text file, which is one document.
  void add_text(std::string_view text, bool is_first, bool is_last, EncodedDocuments& out) const;
  // A record with empty text adds nothing.
  void add_record(const Record& record, EncodedDocuments& out) const;

  // How many tokens come before and after the ids of a plain document's own text.
  int64_t opening_size() const { return std::ssize(opening_); }
  int64_t closing_size(bool is_record) const { return std::ssize(is_record ? record_closing_ : closing_); }

 private:
  void add_chat(const std::vector<Message>& messages, EncodedDocuments& out) const;
  void add(std::string_view text, bool is_prompt, EncodedDocuments& out) const;

  const Tokenizer& tokenizer_;
  ChatFormat format_;
  std::vector<int32_t> opening_;         // the start token, if the tokenizer's template has one
  std::vector<int32_t> closing_;         // the end-of-text or separator token, if there is one
  std::vector<int32_t> record_closing_;  // the same, or else a line end
};

}  // namespace quaver::data
