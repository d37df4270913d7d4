#pragma once

#include "engine/data/laid_out_text.h"
#include "engine/data/record.h"

// The layouts of chats that need no template.
namespace quaver::data {

// For a tokenizer with no template, by its special tokens.
ChatFormat guess_format(const Tokenizer& tokenizer);

// The text that closes an answer. If it is empty, the tokenizer's end token must be added to the ids.
std::string spelled_ending(ChatFormat format, const Tokenizer& tokenizer);

// One text if there is an `ending`. Otherwise each answer ends a text, and one more may follow.
std::vector<LaidOutText> lay_out(const std::vector<Message>& messages, ChatFormat format,
                                 std::string_view ending, Notes& notes);

// A Jinja template that gives the same text, with generation tags.
std::string template_of(ChatFormat format, const Tokenizer& tokenizer);

}  // namespace quaver::data
