#include "engine/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <random>
#include <system_error>

#include "core/units.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporarySuffix = ".quaver-partial";

std::string cause_of(int code) { return std::generic_category().message(code); }

[[noreturn]] void fail_to_read(const fs::path& path, int code) {
  throw InputError("cannot read {}: {}", path.string(), cause_of(code));
}

[[noreturn]] void fail_to_write(const fs::path& path, int code) {
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) {
    throw DiskFullError("cannot write {}: {}", path.string(), cause_of(code));
  }
  throw Error("cannot write {}: {}", path.string(), cause_of(code));
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

// Random, because processes on several hosts may write the same file at once.
fs::path temporary_beside(const fs::path& path) {
  std::random_device random;
  return folder_of(path) / fmt::format(".{:08x}{:08x}{}", random(), random(), kTemporarySuffix);
}

// Calls `put(rest)`, a system call that may write only some of it, until nothing is left.
template <typename Put>
void write_all(const fs::path& path, std::span<const std::byte> bytes, const Put& put) {
  while (!bytes.empty()) {
    const ssize_t written = put(bytes);
    if (written < 0 && errno != EINTR) fail_to_write(path, errno);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

MappedFile::MappedFile(const fs::path& path) : path_(path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file || fstat(file.number(), &status) != 0) fail_to_read(path, errno);
  if (S_ISDIR(status.st_mode)) fail_to_read(path, EISDIR);
  if (!S_ISREG(status.st_mode)) throw InputError("cannot read {}: not a regular file", path.string());
  if (status.st_size == 0) return;
  const void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) throw Error("cannot map {}: {}", path.string(), cause_of(errno));
  bytes_ = {static_cast<const std::byte*>(start), static_cast<size_t>(status.st_size)};
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : path_(std::move(other.path_)), bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  path_.swap(other.path_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release_pages() const {
  if (!bytes_.empty()) madvise(const_cast<std::byte*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

std::string read_whole_file(const fs::path& path, int64_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.number(), &status) != 0) fail_to_read(path, errno);
  if (S_ISDIR(status.st_mode)) fail_to_read(path, EISDIR);

  // A pipe has no size, so the limit is checked while reading too.
  std::string contents;
  char piece[1 << 16];
  while (std::max<int64_t>(status.st_size, std::ssize(contents)) <= max_bytes) {
    const ssize_t count = read(file.number(), piece, sizeof piece);
    if (count == 0) return contents;
    if (count < 0 && errno != EINTR) fail_to_read(path, errno);
    if (count > 0) contents.append(piece, count);
  }
  throw InputError("cannot read {}: it is larger than the limit of {}", path.string(),
                   format_bytes(max_bytes));
}

OutputFile::OutputFile(const fs::path& path, Mode mode, fs::path name_in_errors)
    : name_(std::move(name_in_errors)),
      file_(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::append ? O_APPEND : O_TRUNC),
                 0666)) {
  if (!file_) fail_to_write(name_, errno);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  write_all(name_, bytes, [&](auto rest) { return ::write(file_.number(), rest.data(), rest.size()); });
}

void OutputFile::write_at(int64_t offset, std::span<const std::byte> bytes) {
  write_all(name_, bytes, [&](auto rest) {
    return pwrite(file_.number(), rest.data(), rest.size(), offset + (rest.data() - bytes.data()));
  });
}

void OutputFile::sync() {
  if (fsync(file_.number()) != 0) fail_to_write(name_, errno);
}

AtomicFile::AtomicFile(const fs::path& path) : AtomicFile(path, temporary_beside(path)) {}

AtomicFile::AtomicFile(const fs::path& path, fs::path temporary)
    : OutputFile(temporary, Mode::replace, path), temporary_(std::move(temporary)) {}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::commit() {
  sync();
  // A rename would put a regular file in the place of a device or a pipe.
  std::error_code ignored;
  if (fs::is_other(name(), ignored)) throw Error("cannot write {}: not a regular file", name().string());
  if (rename(temporary_.c_str(), name().c_str()) != 0) fail_to_write(name(), errno);
  temporary_.clear();
  sync_folder(folder_of(name()));
}

void write_file_atomically(const fs::path& path, std::string_view contents) {
  AtomicFile file(path);
  file.write(contents);
  file.commit();
}

void remove_abandoned_files(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().native().ends_with(kTemporarySuffix)) fs::remove(entry.path(), ignored);
  }
}

void create_folder(const fs::path& path) {
  std::error_code ignored;
  if (path.empty() || fs::is_directory(path, ignored)) return;
  if (path.parent_path() != path) create_folder(path.parent_path());
  if (mkdir(path.c_str(), 0777) != 0) {
    const int code = errno;
    if (!fs::is_directory(path, ignored)) fail_to_write(path, code == EEXIST ? ENOTDIR : code);
  }
  sync_folder(folder_of(path));
}

void sync_folder(const fs::path& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) fail_to_write(path, errno);
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(folder.number()) != 0 && errno != EINVAL) fail_to_write(path, errno);
}

int64_t free_disk_bytes(const fs::path& path) {
  std::error_code error;
  fs::path existing = fs::absolute(path);
  while (!fs::exists(existing, error) && existing.has_relative_path()) existing = existing.parent_path();
  const fs::space_info space = fs::space(existing, error);
  // Some user-space file systems report no size at all. Then only writing can tell.
  constexpr int64_t kUnknown = std::numeric_limits<int64_t>::max();
  return error || space.capacity == 0 ? kUnknown
                                      : static_cast<int64_t>(std::min<uint64_t>(space.available, kUnknown));
}

}  // namespace quaver
