#pragma once

#include <string>
#include <vector>

#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

// An example as one text, which may hold Tokenizer::kEscape, and where its answers lie.
struct LaidOutText {
  struct Answer {
    std::size_t begin = 0, end = 0;  // bytes
    bool is_trained = true;
    // How the prompt for this answer would go on from `begin`, where it parts from the text.
    std::string rest_of_prompt;
  };

  void add_answer(std::string_view answer, bool is_trained) {
    answers.push_back({text.size(), text.size() + answer.size(), is_trained});
    text += answer;
  }

  std::string text;
  std::vector<Answer> answers;  // in order
};

// These append ids, with kPromptBit on all but those of trained answers.

// The ids of the whole text. A token that holds any of an answer belongs to it.
void encode_joined(const Tokenizer& tokenizer, const LaidOutText& example, std::vector<uint32_t>& tokens);
// The ids of each answer, and of each text between two, as if it stood alone.
void encode_apart(const Tokenizer& tokenizer, const LaidOutText& example, std::vector<uint32_t>& tokens);

void append_ids(std::span<const int32_t> ids, bool is_prompt, std::vector<uint32_t>& tokens);

}  // namespace quaver::data
