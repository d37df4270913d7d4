#include "engine/io/compressed.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cctype>
#include <new>
#include <string>
#include <utility>

#include "core/error.h"

namespace quaver {
namespace {

// A file's bytes, a buffer at a time.
class Input {
 public:
  explicit Input(const std::filesystem::path& path) : name_(path.string()), file_(file_source(path)) {}

  // Empty only at the end.
  std::span<char> peek() {
    if (used_ == size_) {
      size_ = file_->read(buffer_);
      used_ = 0;
    }
    return std::span(buffer_).subspan(used_, size_ - used_);
  }
  void take(std::size_t count) { used_ += count; }
  int64_t position() const { return file_->position() - static_cast<int64_t>(size_ - used_); }

  [[noreturn]] void fail(std::string_view format, std::string_view cause) const {
    throw InputError("{}: the {} data is cut or damaged, at byte {}: {}", name_, format, position(), cause);
  }

 private:
  std::string name_;
  std::unique_ptr<ByteSource> file_;
  std::string buffer_ = std::string(1 << 16, '\0');
  std::size_t used_ = 0, size_ = 0;
};

class PlainSource : public ByteSource {
 public:
  explicit PlainSource(Input input) : input_(std::move(input)) {}
  PlainSource(const PlainSource&) = delete;
  PlainSource& operator=(const PlainSource&) = delete;

  std::size_t read(std::span<char> buffer) override {
    const std::span<char> bytes = input_.peek();
    const std::size_t count = std::min(bytes.size(), buffer.size());
    std::copy_n(bytes.begin(), count, buffer.begin());
    input_.take(count);
    return count;
  }
  int64_t position() const final { return input_.position(); }

 protected:
  Input input_;
};

class GzipSource final : public PlainSource {
 public:
  explicit GzipSource(Input input) : PlainSource(std::move(input)) {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, kGzipWindow) != Z_OK) throw std::bad_alloc();
  }
  ~GzipSource() override { inflateEnd(&stream_); }

  std::size_t read(std::span<char> buffer) override {
    stream_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream_.avail_out = static_cast<uInt>(buffer.size());
    while (stream_.avail_out == buffer.size()) {
      const std::span<char> bytes = input_.peek();
      if (is_between_members_ && bytes.empty()) break;
      if (std::exchange(is_between_members_, false)) inflateReset(&stream_);
      stream_.next_in = reinterpret_cast<Bytef*>(bytes.data());
      stream_.avail_in = static_cast<uInt>(bytes.size());
      const int status = inflate(&stream_, Z_NO_FLUSH);
      input_.take(bytes.size() - stream_.avail_in);
      is_between_members_ = status == Z_STREAM_END;
      if (status != Z_OK && !is_between_members_)
        input_.fail("gzip", stream_.msg != nullptr ? stream_.msg : "the file ends early");
    }
    return buffer.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
  bool is_between_members_ = false;
};

class ZstdSource final : public PlainSource {
 public:
  explicit ZstdSource(Input input) : PlainSource(std::move(input)), context_(ZSTD_createDCtx()) {
    constexpr int kLongestWindow = 31;  // as `zstd --long=31` writes
    if (context_ == nullptr) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, kLongestWindow);
  }
  ~ZstdSource() override { ZSTD_freeDCtx(context_); }

  std::size_t read(std::span<char> buffer) override {
    ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
    while (out.pos == 0) {
      const std::span<char> bytes = input_.peek();
      if (is_between_frames_ && bytes.empty()) break;
      ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
      const std::size_t status = ZSTD_decompressStream(context_, &out, &in);
      input_.take(in.pos);
      if (ZSTD_isError(status) != 0) input_.fail("zstd", ZSTD_getErrorName(status));
      is_between_frames_ = status == 0;
      if (bytes.empty() && out.pos == 0 && !is_between_frames_) input_.fail("zstd", "the file ends early");
    }
    return out.pos;
  }

 private:
  ZSTD_DCtx* context_;
  bool is_between_frames_ = false;
};

}  // namespace

std::unique_ptr<ByteSource> unpacked_source(const std::filesystem::path& path) {
  Input input(path);
  const std::span<char> bytes = input.peek();
  const std::string_view start(bytes.data(), bytes.size());
  if (start.starts_with("\x1F\x8B")) return std::make_unique<GzipSource>(std::move(input));
  // pzstd starts with a frame that readers skip.
  if (start.starts_with("\x28\xB5\x2F\xFD") || start.starts_with("\x50\x2A\x4D\x18"))
    return std::make_unique<ZstdSource>(std::move(input));
  return std::make_unique<PlainSource>(std::move(input));
}

std::filesystem::path unpacked_name(const std::filesystem::path& path) {
  std::string suffix = path.extension().string();
  for (char& letter : suffix) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const bool is_packed = suffix == ".gz" || suffix == ".gzip" || suffix == ".zst" || suffix == ".zstd";
  return is_packed ? std::filesystem::path(path).replace_extension() : path;
}

}  // namespace quaver
