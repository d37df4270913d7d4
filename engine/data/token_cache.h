#pragma once

#include "engine/config/config.h"
#include "engine/data/token_file.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

// The tokens of text or JSON Lines `files`: from the cache, or else tokenized into it. When several
// processes ask at once, one does the work. Small inputs skip the cache unless `data.cache` names it.
TokenFile tokens_of_text(const std::vector<std::filesystem::path>& files, const DataConfig& data,
                         const Tokenizer& tokenizer, const IdLimit& limit);

}  // namespace quaver::data
