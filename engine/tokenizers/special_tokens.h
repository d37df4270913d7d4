#pragma once

#include "engine/tokenizers/source.h"
#include "engine/tokenizers/vocabulary.h"

namespace quaver::tokenizers {

// Each role is settled by the first of these that mentions it, even as null: tokenizer_config.json,
// special_tokens_map.json, config.json, `defaults`, the usual names in the vocabulary. What config.json
// settles is written into the source's special_tokens_map.json, so that its files suffice from then on.
SpecialTokens find_special_tokens(Source& source, const Vocabulary& vocabulary,
                                  const SpecialTokens& defaults);

}  // namespace quaver::tokenizers
