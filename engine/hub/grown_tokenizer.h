#pragma once

#include "engine/tokenizers/tokenizer.h"

namespace quaver {

// `tokenizer` with `tokens` as added ones, which are matched whole wherever a text spells them. Those that it
// lacks take the ids after its last. One that is spelled <|so|> is special. If all are added already, it
// comes back as it is.
std::unique_ptr<Tokenizer> with_added_tokens(std::unique_ptr<Tokenizer> tokenizer,
                                             const std::vector<std::string>& tokens);

}  // namespace quaver
