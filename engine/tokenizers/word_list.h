#pragma once

#include <string>
#include <string_view>

#include "engine/io/json_value.h"

namespace quaver::tokenizers {

// The tokenizer.json of BERT's WordPiece, from the text of a vocab.txt, whose line numbers are the ids, and
// the tokenizer_config.json beside it. `name` is what errors call the list.
std::string json_of_word_list(std::string_view words, const JsonValue& settings, const std::string& name);

}  // namespace quaver::tokenizers
