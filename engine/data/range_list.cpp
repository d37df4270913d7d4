#include "engine/data/range_list.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace quaver::data {
namespace {

constexpr std::size_t kMostInMemory = 1 << 16;

[[noreturn]] void fail(std::string_view action) {
  throw Error("cannot {} the list of samples in {}: {}; TMPDIR names another folder", action,
              std::filesystem::temp_directory_path().string(), std::generic_category().message(errno));
}

Descriptor nameless_file() {
  std::string name = std::filesystem::temp_directory_path() / "quaver-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) fail("create");
  unlink(name.c_str());
  return file;
}

}  // namespace

void RangeList::push_back(const Range& range) {
  if (end_.size() == kMostInMemory) {
    if (!file_) file_ = nameless_file();
    for (auto rest = std::as_bytes(std::span(end_)); !rest.empty();) {
      const ssize_t written = write(file_.number(), rest.data(), rest.size());
      if (written < 0) fail("write");
      rest = rest.subspan(written);
    }
    stored_ += std::ssize(end_);
    end_.clear();
  }
  end_.push_back(range);
}

Range RangeList::operator[](int64_t index) const {
  if (index >= stored_) return end_.at(index - stored_);
  constexpr ssize_t kBytes = sizeof(Range);
  Range range;
  if (pread(file_.number(), &range, kBytes, index * kBytes) != kBytes) fail("read");
  return range;
}

}  // namespace quaver::data
