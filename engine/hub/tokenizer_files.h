#pragma once

#include "engine/tokenizers/tokenizer.h"

namespace quaver {

constexpr const char* kTokenizerSettingsFile = "tokenizer_config.json";

// Files from which `transformers` builds this tokenizer: its own, with the class and special tokens filled
// in where they are not stated. The byte tokenizer becomes a byte-level BPE with no merges.
std::vector<TokenizerFile> hub_tokenizer_files(const Tokenizer& tokenizer);
// Lets those files pad a batch, if the tokenizer has no token for that.
void pad_with_end_token(std::vector<TokenizerFile>& files, const Tokenizer& tokenizer);

// Beside a Qwen2, `transformers` keeps only a tokenizer's vocabulary and merges, and brings its own rules for
// splitting text. Whether they are this tokenizer's.
bool splits_as_qwen2(const Tokenizer& tokenizer);

}  // namespace quaver
