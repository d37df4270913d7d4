#include "engine/data/corpus.h"

#include <algorithm>

#include "core/random.h"

namespace quaver::data {
namespace {

// A larger corpus gives back the pages of each passage, so that resident memory does not grow with it.
constexpr int64_t kMostResidentTokens = 4 << 20;
// Giving back an index takes time in proportion to its size, so only some reads do.
constexpr uint64_t kReadsPerIndexRelease = 16;

}  // namespace

Corpus::Corpus(std::vector<TokenFile> files, std::optional<int64_t> delimiter, bool marks_documents)
    : files_(std::move(files)), delimiter_(delimiter), marks_documents_(marks_documents) {
  for (const TokenFile& file : files_) starts_.push_back(starts_.back() + file.size());
  if (marks_documents_) require_boundaries();
}

std::string Corpus::name() const {
  if (files_.size() == 1) return files_.front().name();
  return fmt::format("{} and {} more", files_.front().name(), files_.size() - 1);
}

void Corpus::require_boundaries() const {
  for (const TokenFile& file : files_) {
    if (!file.has_index() && !delimiter_) {
      throw InputError(
          "{}: the file does not say where documents end; set data.delimiter to the id between them",
          file.name());
    }
  }
}

void Corpus::mark(const TokenFile& file, int64_t first, std::span<const int32_t> ids,
                  std::span<uint8_t> marks) const {
  if (!file.has_index()) {
    for (std::size_t i = 0; i < ids.size(); ++i) marks[i] |= ids[i] == delimiter_ ? kDelimiter : 0;
    return;
  }
  file.mark_documents(first, marks);
  // One text file often holds many documents, with the end token written out between them.
  for (int64_t i = std::ssize(ids) - 1; i > 0 && !has_prompts(); --i) {
    if (ids[i - 1] == delimiter_ && (marks[i - 1] & kStartsDocument) == 0) marks[i] |= kStartsDocument;
  }
}

Passage Corpus::read(int64_t first, int64_t count, bool marks_documents) const {
  Passage passage{std::vector<int32_t>(count), std::vector<uint8_t>(count)};
  auto index = std::upper_bound(starts_.begin(), starts_.end(), first) - starts_.begin() - 1;
  for (int64_t done = 0; done < count; ++index) {
    const TokenFile& file = files_.at(index);
    const int64_t offset = first + done - starts_[index];
    const int64_t length = std::min(count - done, file.size() - offset);
    const auto ids = std::span(passage.ids).subspan(done, length);
    const auto marks = std::span(passage.marks).subspan(done, length);
    file.read(offset, ids, marks);
    if (marks_documents) mark(file, offset, ids, marks);
    if (size() > kMostResidentTokens) {
      file.release(offset, length);
      if (marks_documents && random_u64(0, 0, first) % kReadsPerIndexRelease == 0) file.release_index();
    }
    done += length;
  }
  return passage;
}

void Corpus::for_each_document(int64_t overlap, const std::function<void(int64_t, int64_t)>& visit) const {
  require_boundaries();
  int64_t open = 0;
  for (int64_t piece = 0; piece < size(); piece += kPieceTokens) {
    // A mark depends on the token before it.
    const int64_t first = std::max<int64_t>(piece - 1, 0);
    const int64_t last = std::min(piece + kPieceTokens, size());
    const Passage passage = read(first, last - first, true);
    for (int64_t position = piece; position < last; ++position) {
      const uint8_t marks = passage.marks[position - first];
      if ((marks & kDelimiter) != 0) {
        visit(open, position + 1);
        open = position + 1 - overlap;
      } else if ((marks & kStartsDocument) != 0 && open < position) {
        visit(std::exchange(open, position), position);
      }
    }
  }
  if (open < size()) visit(open, size());
}

}  // namespace quaver::data
