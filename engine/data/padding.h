#pragma once

#include "engine/config/config.h"
#include "engine/data/token_file.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

// `file` as it is, unless another program has padded its rows. Then it is a copy without the padding, which
// no model should read or predict. A masked model's rows also lose the [CLS] that its objective adds.
TokenFile without_padding(TokenFile file, const std::filesystem::path& path, const Config& config,
                          const Tokenizer& tokenizer, const IdLimit& limit);

}  // namespace quaver::data
