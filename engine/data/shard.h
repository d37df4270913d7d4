#pragma once

#include <cstdio>
#include <memory>
#include <span>

#include "engine/data/token_view.h"
#include "engine/io/file.h"

// Quaver's own token file: a header, the tokens, then the start of each document as a u64.
namespace quaver::data {

struct ShardHeader {
  static constexpr uint32_t kVersion = 1;
  static constexpr uint64_t kMagic = 0x4B54524556415551;  // "QUAVERTK"

  uint64_t magic = kMagic;
  uint32_t version = kVersion;
  uint32_t token_bytes = 0;
  uint32_t has_prompts = 0;
  uint32_t vocab = 0;
  uint64_t tokens = 0;
  uint64_t documents = 0;
  uint64_t tokenizer = 0;     // its fingerprint
  uint64_t source_stamp = 0;  // lets a cache see that the text has changed
  uint64_t reserved = 0;
};
static_assert(sizeof(ShardHeader) == 64);

bool is_shard(std::string_view file);
ShardHeader read_shard_header(std::string_view file, const std::string& name);
TokenView view_shard(std::string_view file, const std::string& name);

// Writes a shard of any size in constant memory. It appears whole on commit(), or not at all.
class ShardWriter {
 public:
  // `header` gives has_prompts, vocab, tokenizer and source_stamp.
  ShardWriter(const std::filesystem::path& path, const ShardHeader& header);

  // `tokens` may carry kPromptBit. `document_starts` index them.
  void append(std::span<const uint32_t> tokens, std::span<const int64_t> document_starts);
  void commit();

  const ShardHeader& header() const { return header_; }

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::filesystem::path path_;
  ShardHeader header_;
  AtomicFile file_;
  std::unique_ptr<std::FILE, Closer> starts_;  // a nameless file that holds the index until the tokens end
};

}  // namespace quaver::data
