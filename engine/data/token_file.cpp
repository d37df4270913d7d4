#include "engine/data/token_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/config/spelling.h"
#include "engine/data/shard.h"
#include "engine/data/token_formats.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

std::string extension_of(const fs::path& path) { return config::lower_case(path.extension().string()); }

// Drops the pages around bytes [first, last) of a mapping: one fault maps up to a huge page of neighbours.
void release_bytes(std::string_view mapping, int64_t first, int64_t last) {
  constexpr int64_t kReach = 2 << 20;
  first = std::max<int64_t>(first / kReach - 1, 0) * kReach;
  last = std::min(last + kReach, std::ssize(mapping));
  if (first < last) madvise(const_cast<char*>(mapping.data()) + first, last - first, MADV_DONTNEED);
}

}  // namespace

TokenFile::TokenFile(const fs::path& path, int raw_width, IdLimit limit, std::string name)
    : name_(std::move(name)), limit_(std::move(limit)), file_(path) {
  const std::string_view bytes = file_.text();
  const fs::path index_path = fs::path(path).replace_extension(".idx");
  std::error_code ignored;
  if (is_shard(bytes) || extension_of(path) == ".tok") {
    view_ = view_shard(bytes, name_);
  } else if (is_npy(bytes) || extension_of(path) == ".npy") {
    view_ = view_npy(bytes, name_);
  } else if (is_llmc(bytes)) {
    view_ = view_llmc(bytes, name_);
  } else if (fs::exists(index_path, ignored)) {
    view_ = view_megatron(index_file_.emplace(index_path).text(), bytes, index_path.string());
  } else {
    view_ = view_raw(bytes, raw_width, limit_.count, name_);
  }
  check_index();
}

template <typename Stored>
void TokenFile::read_as(int64_t first, std::span<int32_t> ids, std::span<uint8_t> marks) const {
  const int64_t limit = limit_.count;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    auto id = number_at<Stored>(view_.tokens, (first + i) * int64_t{sizeof(Stored)});
    if constexpr (std::is_same_v<Stored, uint32_t>) {
      if (view_.has_prompts && id >= kPromptBit) {
        marks[i] = kContext;
        id -= kPromptBit;
      }
    }
    if (std::cmp_less(id, 0) || std::cmp_greater_equal(id, limit)) {
      const int64_t byte = view_.tokens.data() - file_.text().data() + (first + i) * view_.width;
      throw InputError("{}: id {} at token offset {} (byte {}) is outside the vocabulary: {} is {}", name_,
                       id, first + i, byte, limit_.source, limit);
    }
    ids[i] = static_cast<int32_t>(id);  // NOLINT(bugprone-signed-char-misuse,cert-str34-c): it is a number
  }
}

void TokenFile::read(int64_t first, std::span<int32_t> ids, std::span<uint8_t> marks) const {
  std::fill(marks.begin(), marks.end(), 0);
  switch (view_.is_signed ? -view_.width : view_.width) {
    case 1: return read_as<uint8_t>(first, ids, marks);
    case 2: return read_as<uint16_t>(first, ids, marks);
    case 4: return read_as<uint32_t>(first, ids, marks);
    case 8: return read_as<uint64_t>(first, ids, marks);
    case -1: return read_as<std::int8_t>(first, ids, marks);
    case -2: return read_as<std::int16_t>(first, ids, marks);
    case -4: return read_as<int32_t>(first, ids, marks);
    default: return read_as<int64_t>(first, ids, marks);
  }
}

void TokenFile::mark_documents(int64_t first, std::span<uint8_t> marks) const {
  int64_t document = 0;
  for (int64_t above = view_.documents; document < above;) {
    const int64_t middle = (document + above) / 2;
    if (view_.document_start(middle) < first) {
      document = middle + 1;
    } else {
      above = middle;
    }
  }
  for (; document < view_.documents; ++document) {
    const int64_t offset = view_.document_start(document) - first;
    if (offset >= std::ssize(marks)) break;
    marks[offset] |= kStartsDocument;
  }
}

void TokenFile::release(int64_t first, int64_t count) const {
  const int64_t start = view_.tokens.data() - file_.text().data();
  release_bytes(file_.text(), start + first * view_.width, start + (first + count) * view_.width);
}

void TokenFile::release_index() const {
  if (index_file_) {
    index_file_->release_pages();
  } else if (has_index()) {
    release_bytes(file_.text(), view_.tokens.data() + view_.tokens.size() - file_.text().data(),
                  file_.size());
  }
}

void TokenFile::check_index() const {
  if (!has_index() && view_.has_prompts) throw InputError("{}: the index of documents is empty", name_);
  int64_t previous = 0;
  for (int64_t document = 0; document < view_.documents; ++document) {
    const int64_t start = view_.document_start(document);
    if (start < previous || start > size() || (document == 0 && start != 0)) {
      throw InputError("{}: the index is damaged: document {} starts at token {}, after {} and of {}", name_,
                       document, start, previous, size());
    }
    previous = start;
    if ((document + 1) % kPieceTokens == 0) release_index();
  }
  release_index();
}

void TokenFile::check_ids() const {
  if (!view_.is_signed && view_.width <= 2 && limit_.count >= 1 << (8 * view_.width)) return;
  std::vector<int32_t> ids;
  std::vector<uint8_t> marks;
  for (int64_t first = 0; first < size(); first += kPieceTokens) {
    ids.resize(std::min(kPieceTokens, size() - first));
    marks.resize(ids.size());
    read(first, ids, marks);
    release(first, std::ssize(ids));
  }
}

}  // namespace quaver::data
