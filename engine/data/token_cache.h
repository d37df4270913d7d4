#pragma once

#include <functional>

#include "engine/config/config.h"
#include "engine/data/notes.h"
#include "engine/data/token_file.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver::data {

struct CachedTokens {
  TokenFile file;
  Notes notes;
};

// Writes a shard, with `stamp` as its source_stamp.
using ShardMaker = std::function<Notes(const std::filesystem::path& shard, uint64_t stamp)>;

// The shard that `make` makes of `files`: from the cache, or else written into it. `recipe` differs between
// makers that may give other shards. When several processes ask at once, one does the work. Small inputs
// skip the cache unless `data.cache` names it.
CachedTokens cached_tokens(const std::vector<std::filesystem::path>& files, uint64_t recipe,
                           const DataConfig& data, const IdLimit& limit, const ShardMaker& make);

// The same for the tokens of text or records.
CachedTokens tokens_of_text(const std::vector<std::filesystem::path>& files, const Config& config,
                            const Tokenizer& tokenizer, const IdLimit& limit);

}  // namespace quaver::data
