#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/portable.h"

// Reading and writing files. Every error names the path and the cause. A failure to read is an
// InputError, and a failure to write is an Error.
namespace quaver {

// The disk, or the user's share of it, has no room for a write.
class DiskFullError : public Error {
 public:
  using Error::Error;
};

// An open file descriptor, closed at the end of its life.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_ = -1;
};

// A regular file, mapped read-only. An empty file gives an empty span.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return std::ssize(bytes_); }
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  // Takes the pages read so far out of resident memory. They come back when next read.
  void release_pages() const;

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
};

// The whole of a file or pipe. More than `max_bytes` is an InputError.
std::string read_whole_file(const std::filesystem::path& path, int64_t max_bytes);

// A file written from front to back, with no buffer of its own.
class OutputFile {
 public:
  enum class Mode { replace, append };

  explicit OutputFile(const std::filesystem::path& path, Mode mode = Mode::replace)
      : OutputFile(path, mode, path) {}

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  // Overwrites earlier bytes, such as a header that counts what follows. Not for Mode::append.
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  // Returns once the contents are on disk.
  void sync();

 protected:
  OutputFile(const std::filesystem::path& path, Mode mode, std::filesystem::path name_in_errors);
  const std::filesystem::path& name() const { return name_; }

 private:
  std::filesystem::path name_;
  Descriptor file_;
};

// A file that appears at `path` whole, on commit(), or not at all. Until then it has a hidden name in
// the same folder, and whatever is at `path` is untouched.
class AtomicFile : public OutputFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Syncs the contents, renames the file and syncs its folder.
  void commit();

 private:
  AtomicFile(const std::filesystem::path& path, std::filesystem::path temporary);

  std::filesystem::path temporary_;
};

void write_file_atomically(const std::filesystem::path& path, std::string_view contents);

// Removes what AtomicFiles of killed processes left in `folder`. No other process may be writing there.
void remove_abandoned_files(const std::filesystem::path& folder);

// Creates a folder and its parents, and puts their names on disk.
void create_folder(const std::filesystem::path& path);

// Puts the names in a folder on disk, which makes a rename or a new file survive a power cut.
void sync_folder(const std::filesystem::path& path);

// The bytes that this user can still write where `path` is, or would be created.
int64_t free_disk_bytes(const std::filesystem::path& path);

}  // namespace quaver
