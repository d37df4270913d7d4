#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace quaver {

// Bytes that are read once, from front to back.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Fills the start of `buffer`, and says how much of it. Only the end gives 0.
  virtual std::size_t read(std::span<char> buffer) = 0;
  // How many bytes of the file have been used so far.
  virtual std::int64_t position() const = 0;
};

// A file or a pipe. Throws InputError if it cannot be opened.
std::unique_ptr<ByteSource> file_source(const std::filesystem::path& path);

// `bytes` must outlive the source.
std::unique_ptr<ByteSource> memory_source(std::string_view bytes);

}  // namespace quaver
