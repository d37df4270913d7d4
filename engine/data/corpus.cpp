#include "engine/data/corpus.h"

#include <algorithm>

namespace quaver::data {
namespace {

// A larger corpus gives back the pages of each passage, so that resident memory does not grow with it.
constexpr int64_t kMostResidentTokens = 4 << 20;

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

Passage Corpus::read(int64_t first, int64_t count) const {
  Passage passage{std::vector<int32_t>(count), std::vector<uint8_t>(count)};
  auto index = std::upper_bound(starts_.begin(), starts_.end(), first) - starts_.begin() - 1;
  for (int64_t done = 0; done < count; ++index) {
    const TokenFile& file = files_.at(index);
    const int64_t offset = first + done - starts_[index];
    const int64_t length = std::min(count - done, file.size() - offset);
    const auto ids = std::span(passage.ids).subspan(done, length);
    const auto marks = std::span(passage.marks).subspan(done, length);
    file.read(offset, ids, marks);
    if (marks_documents_ && file.has_index()) {
      file.mark_documents(offset, marks);
    } else if (marks_documents_) {
      for (int64_t i = 0; i < length; ++i) marks[i] |= ids[i] == delimiter_ ? kDelimiter : 0;
    }
    if (size() > kMostResidentTokens) file.release(offset, length);
    done += length;
  }
  return passage;
}

void Corpus::for_each_document(int64_t overlap, const std::function<void(int64_t, int64_t)>& visit) const {
  require_boundaries();
  int64_t open = 0;  // the start of a document that no delimiter has ended yet; it may span files
  for (std::size_t index = 0; index < files_.size(); ++index) {
    const TokenFile& file = files_[index];
    const int64_t start = starts_[index];
    if (file.has_index()) {
      if (open < start) visit(open, start);
      file.for_each_document([&](int64_t first, int64_t last) { visit(start + first, start + last); });
      open = starts_[index + 1];
      continue;
    }
    file.for_each_piece([&](int64_t first, std::span<const int32_t> ids) {
      for (int64_t i = 0; i < std::ssize(ids); ++i) {
        if (ids[i] != delimiter_) continue;
        const int64_t last = start + first + i + 1;
        visit(open, last);
        open = last - overlap;
      }
    });
  }
  if (open < size()) visit(open, size());
}

}  // namespace quaver::data
