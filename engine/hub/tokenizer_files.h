#pragma once

#include "engine/tokenizers/tokenizer.h"

namespace quaver {

// Files from which `transformers` builds this tokenizer: its own, with the class and special tokens filled
// in where they are not stated. The byte tokenizer becomes a byte-level BPE with no merges.
std::vector<TokenizerFile> hub_tokenizer_files(const Tokenizer& tokenizer);

}  // namespace quaver
