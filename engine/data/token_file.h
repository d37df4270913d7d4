#pragma once

#include <span>

#include "engine/data/token_view.h"
#include "engine/io/file.h"

namespace quaver::data {

// What is known about a token besides its id, as bits.
enum Mark : uint8_t {
  kContext = 1,         // the model reads it, and never predicts it
  kStartsDocument = 2,  // in a file with an index
  kDelimiter = 4,       // parts the documents of a file with no index
};

// How many tokens a pass over a whole file reads at once.
constexpr int64_t kPieceTokens = 1 << 18;

// The ids that a run can take: those below `count`.
struct IdLimit {
  int64_t count = 0;
  std::string source;  // "model.vocab"
};

// A memory-mapped file of tokens, in any of the formats.
class TokenFile {
 public:
  // `raw_width` is for a file with no header. `name` is what messages call the file.
  TokenFile(const std::filesystem::path& path, int raw_width, IdLimit limit, std::string name);

  const std::string& name() const { return name_; }
  const TokenView& view() const { return view_; }
  int64_t size() const { return view_.size(); }
  bool has_index() const { return view_.documents > 0; }

  // The tokens from `first` on, with kContext on prompts. An id past the limit is an InputError.
  void read(int64_t first, std::span<int32_t> ids, std::span<uint8_t> marks) const;
  // Adds kStartsDocument to the marks of the tokens from `first` on.
  void mark_documents(int64_t first, std::span<uint8_t> marks) const;
  // These take tokens [first, first + count), or the whole index, out of resident memory.
  void release(int64_t first, int64_t count) const;
  void release_index() const;

  // Reads the whole file, in constant memory.
  void check_ids() const;

 private:
  void check_index() const;
  template <typename Stored>
  void read_as(int64_t first, std::span<int32_t> ids, std::span<uint8_t> marks) const;

  std::string name_;
  IdLimit limit_;
  MappedFile file_;
  std::optional<MappedFile> index_file_;  // Megatron-LM's .idx
  TokenView view_;
};

}  // namespace quaver::data
