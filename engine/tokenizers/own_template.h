#pragma once

#include <optional>
#include <string>

#include "engine/io/json_tree.h"
#include "engine/tokenizers/tokenizer.h"

// What a tokenizer's files say about chats.
namespace quaver {

constexpr const char* kTemplateFile = "chat_template.jinja";
// In a checkpoint: the template that was trained, if that is not the tokenizer's.
constexpr const char* kTrainedTemplateFile = "trained_template.jinja";

// One template that serves chats with tools by `for_tools`, and the others by `usual`.
std::string joined_templates(std::string usual, std::string for_tools);

std::optional<std::string> own_template(const Tokenizer& tokenizer);

// An object of bos_token, eos_token and the like.
JsonTree token_variables(const Tokenizer& tokenizer);

}  // namespace quaver
