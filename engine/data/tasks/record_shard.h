#pragma once

#include "engine/data/document_encoder.h"
#include "engine/data/token_cache.h"

namespace quaver::data {

// A task's own way from records to documents. Besides ids, these may hold labels and sizes.
struct RecordEncoder {
  uint64_t fingerprint = 0;         // differs between encoders that may give other documents under one config
  std::vector<std::string> fields;  // our names of those that it may read
  // Several threads call it at once. For a bad record it adds nothing, and throws an InputError that has the
  // cause alone.
  std::function<void(RecordFields&, EncodedDocuments&)> encode;
};

// Throws InputError for plain text or tokens.
void require_records(const std::filesystem::path& file);

// A document for each record of `file`: from the cache, or else encoded on all threads in constant memory.
CachedTokens shard_of_records(const std::filesystem::path& file, const Config& config,
                              const Tokenizer& tokenizer, const RecordEncoder& encoder);

}  // namespace quaver::data
