#include "engine/io/byte_source.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/error.h"

namespace quaver {
namespace {

class FileSource final : public ByteSource {
 public:
  explicit FileSource(const std::filesystem::path& path)
      : name_(path.string()), stream_(path, std::ios::binary) {
    if (!stream_) throw InputError("{}: {}", name_, std::generic_category().message(errno));
    if (std::filesystem::is_directory(path)) throw InputError("{}: this is a folder, not a file", name_);
  }

  std::size_t read(std::span<char> buffer) override {
    stream_.read(buffer.data(), std::ssize(buffer));
    if (stream_.bad()) throw Error("{}: reading failed at byte {}", name_, position_);
    position_ += stream_.gcount();
    return stream_.gcount();
  }
  std::int64_t position() const override { return position_; }

 private:
  std::string name_;
  std::ifstream stream_;
  std::int64_t position_ = 0;
};

class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(std::string_view bytes) : bytes_(bytes) {}

  std::size_t read(std::span<char> buffer) override {
    const std::size_t count = bytes_.copy(buffer.data(), buffer.size(), position_);
    position_ += count;
    return count;
  }
  std::int64_t position() const override { return static_cast<std::int64_t>(position_); }

 private:
  std::string_view bytes_;
  std::size_t position_ = 0;
};

}  // namespace

std::unique_ptr<ByteSource> file_source(const std::filesystem::path& path) {
  return std::make_unique<FileSource>(path);
}

std::unique_ptr<ByteSource> memory_source(std::string_view bytes) {
  return std::make_unique<MemorySource>(bytes);
}

}  // namespace quaver
