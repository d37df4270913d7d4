#pragma once

#include <vector>

#include "engine/data/token_file.h"

namespace quaver::data {

// The tokens of one sample, before an objective is applied.
struct Passage {
  std::vector<int32_t> ids;
  std::vector<uint8_t> marks;  // Mark bits, one entry an id

  int64_t size() const { return std::ssize(ids); }
  bool is_context(int64_t position) const { return (marks[position] & kContext) != 0; }
};

// Token files laid end to end.
class Corpus {
 public:
  // Passages get document marks only if `marks_documents`. `delimiter` parts documents of plain text.
  Corpus(std::vector<TokenFile> files, std::optional<int64_t> delimiter, bool marks_documents);

  // The first file's, and how many more there are.
  std::string name() const;
  int64_t size() const { return starts_.back(); }
  bool has_prompts() const { return files_.front().view().has_prompts; }

  Passage read(int64_t first, int64_t count) const { return read(first, count, marks_documents_); }

  // A document ends with its delimiter. In a file with no index, where the delimiter may as well be the
  // start token of the next, that one begins `overlap` tokens earlier.
  void for_each_document(int64_t overlap,
                         const std::function<void(int64_t first, int64_t last)>& visit) const;

 private:
  void require_boundaries() const;
  void mark(const TokenFile& file, int64_t first, std::span<const int32_t> ids,
            std::span<uint8_t> marks) const;
  Passage read(int64_t first, int64_t count, bool marks_documents) const;

  std::vector<TokenFile> files_;
  std::vector<int64_t> starts_{0};  // of each file, then the end
  std::optional<int64_t> delimiter_;
  bool marks_documents_;
};

}  // namespace quaver::data
