#pragma once

#include "engine/tokenizers/tokenizer.h"

namespace quaver {

// The names of the ids from 256 on, in order. A text that spells one out gets its id.
std::vector<std::string> byte_special_names(ByteSpecials specials);

// One id for each byte value, followed by the special ids.
std::unique_ptr<Tokenizer> make_byte_tokenizer(ByteSpecials specials);

}  // namespace quaver
