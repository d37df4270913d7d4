#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <vector>

#include "engine/config/config.h"
#include "engine/data/notes.h"
#include "engine/tokenizers/tokenizer.h"

namespace quaver {

struct TokenizeOptions {
  DataConfig data;           // how records are read and laid out
  std::optional<Task> task;  // empty is the one that the tokenizer was made for
  // If set, gets a line a document: its ids, without the tokens that part plain documents.
  std::ostream* ids = nullptr;
  uint64_t source_stamp = 0;  // stored in the shard, for the cache
};

struct TokenizeResult {
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t bytes_read = 0;
  data::Notes notes;
};

// Turns text and records into one token shard, on all threads and in constant memory. The
// result does not depend on the number of threads. Throws InputError with file, line and cause.
TokenizeResult tokenize_files(const std::vector<std::filesystem::path>& inputs, const Tokenizer& tokenizer,
                              const std::filesystem::path& shard, const TokenizeOptions& options = {});

}  // namespace quaver
