#include "engine/io/text.h"

#include <array>
#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/units.h"

namespace quaver {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kSniffedBytes = 8;
constexpr std::size_t kPieceBytes = 1 << 16;

struct Signature {
  std::string_view magic;
  std::string_view what;
};
constexpr std::array kNotText = {
    Signature{"\x1F\x8B"sv, "a gzip file: decompress it first"},
    Signature{"\x28\xB5\x2F\xFD"sv, "a zstd file: decompress it first"},
    Signature{"\xFD\x37zXZ"sv, "an xz file: decompress it first"},
    Signature{"PK\x03\x04"sv, "a zip archive or an office document: extract its text first"},
    Signature{"PAR1\x15"sv, "a Parquet file: convert it to JSON Lines first"},
};

bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }
bool is_character(char32_t code) { return code <= 0x10FFFF && !is_surrogate(code); }
// A byte that is a whole character and needs no attention.
bool is_plain(char byte) { return static_cast<signed char>(byte) > '\r'; }

}  // namespace

// Returns the length of the byte order mark.
std::size_t TextDecoder::detect_encoding() {
  const std::string_view start = pending_;
  for (const Signature& signature : kNotText) {
    if (start.starts_with(signature.magic)) throw InputError("{}: this is {}", name_, signature.what);
  }
  const auto use = [this](std::size_t unit_bytes, bool big_endian, std::size_t mark_bytes) {
    unit_bytes_ = unit_bytes;
    big_endian_ = big_endian;
    return mark_bytes;
  };
  if (start.starts_with("\xFF\xFE\0\0"sv)) return use(4, false, 4);
  if (start.starts_with("\0\0\xFE\xFF"sv)) return use(4, true, 4);
  if (start.starts_with("\xFF\xFE"sv)) return use(2, false, 2);
  if (start.starts_with("\xFE\xFF"sv)) return use(2, true, 2);
  // UTF-16 with no mark shows in the zero half of its first characters.
  const auto is_ascii_utf16 = [&](std::size_t zero_half) {
    for (std::size_t i = 0; i < kSniffedBytes; ++i) {
      if (i >= start.size() || (start[i] == 0) != (i % 2 == zero_half)) return false;
    }
    return true;
  };
  if (is_ascii_utf16(1)) return use(2, false, 0);
  if (is_ascii_utf16(0)) return use(2, true, 0);
  return use(1, false, start.starts_with("\xEF\xBB\xBF"sv) ? 3 : 0);
}

void TextDecoder::append(char32_t code, std::string& text) {
  if (code == 0) throw InputError("{}:{}: a zero byte: this is binary data, not text", name_, line_);
  const bool ends_crlf = after_cr_ && code == '\n';
  after_cr_ = code == '\r';
  if (ends_crlf) return;
  if (code == '\r' || code == '\n') {
    text += '\n';
    ++line_;
    return;
  }
  constexpr std::array<char32_t, 4> kLead = {0x00, 0xC0, 0xE0, 0xF0};
  const int tail = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  text += static_cast<char>(kLead[tail] | code >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

std::size_t TextDecoder::take_utf8(std::string_view bytes, std::string& text) {
  std::size_t plain = 0;
  while (plain < bytes.size() && is_plain(bytes[plain])) ++plain;
  if (plain > 0) {
    text.append(bytes.substr(0, plain));
    after_cr_ = false;
    return plain;
  }
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const std::size_t tail = std::size_t{lead >= 0xC0} + std::size_t{lead >= 0xE0} + std::size_t{lead >= 0xF0};
  bool valid = lead < 0x80 || (lead >= 0xC0 && lead < 0xF8);
  char32_t code = tail == 0 ? lead : lead & (0x3FU >> tail);
  for (std::size_t i = 1; valid && i <= tail; ++i) {
    if (i == bytes.size()) return 0;
    const auto next = static_cast<unsigned char>(bytes[i]);
    valid = (next & 0xC0) == 0x80;
    code = code << 6 | (next & 0x3FU);
  }
  constexpr std::array<char32_t, 4> kLeast = {0, 0x80, 0x800, 0x10000};
  if (!valid || code < kLeast[tail] || !is_character(code)) {
    throw InputError("{}:{}: byte 0x{:02X} is not valid UTF-8: save the file as UTF-8", name_, line_, lead);
  }
  append(code, text);
  return tail + 1;
}

std::size_t TextDecoder::take_wide(std::string_view bytes, std::string& text) {
  const auto unit = [&](std::size_t offset) {
    char32_t value = 0;
    for (std::size_t i = 0; i < unit_bytes_; ++i) {
      value =
          value << 8 | static_cast<unsigned char>(bytes[offset + (big_endian_ ? i : unit_bytes_ - 1 - i)]);
    }
    return value;
  };
  std::size_t length = unit_bytes_;
  if (bytes.size() < length) return 0;
  char32_t code = unit(0);
  if (unit_bytes_ == 2 && code >> 10 == 0xD800 >> 10) {
    length = 4;
    if (bytes.size() < length) return 0;
    const char32_t low = unit(2);
    if (low >> 10 == 0xDC00 >> 10) code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
  }
  if (!is_character(code)) {
    throw InputError("{}:{}: 0x{:X} is not valid UTF-{}", name_, line_, std::uint32_t{code}, 8 * unit_bytes_);
  }
  append(code, text);
  return length;
}

void TextDecoder::feed(std::string_view bytes, bool last, std::string& text) {
  pending_.append(bytes);
  std::size_t used = 0;
  if (unit_bytes_ == 0) {
    if (pending_.size() < kSniffedBytes && !last) return;
    used = detect_encoding();
  }
  while (used < pending_.size()) {
    const std::string_view rest = std::string_view(pending_).substr(used);
    const std::size_t length = unit_bytes_ == 1 ? take_utf8(rest, text) : take_wide(rest, text);
    if (length == 0) break;
    used += length;
  }
  pending_.erase(0, used);
  if (last && !pending_.empty()) {
    throw InputError("{}:{}: the file ends inside a UTF-{} character", name_, line_, 8 * unit_bytes_);
  }
}

TextReader::TextReader(const std::filesystem::path& path)
    : path_(path), stream_(path, std::ios::binary), decoder_(path.string()) {
  if (!stream_) throw InputError("{}: {}", path.string(), std::generic_category().message(errno));
  if (std::filesystem::is_directory(path))
    throw InputError("{}: this is a folder, not a file", path.string());
}

bool TextReader::read(std::string& text) {
  if (stream_.eof()) return false;
  std::string piece(kPieceBytes, '\0');
  stream_.read(piece.data(), kPieceBytes);
  if (stream_.bad()) throw Error("{}: reading failed at byte {}", path_.string(), bytes_read_);
  piece.resize(stream_.gcount());
  bytes_read_ += stream_.gcount();
  decoder_.feed(piece, stream_.eof(), text);
  return true;
}

std::string decode_text(std::string_view bytes, const std::string& name) {
  std::string text;
  TextDecoder(name).feed(bytes, true, text);
  return text;
}

std::string read_text(const std::filesystem::path& path, std::int64_t most_bytes) {
  std::string text;
  for (TextReader reader(path); reader.read(text);) {
    if (reader.bytes_read() > most_bytes) {
      throw InputError("{}: the file is larger than the limit of {}", path.string(),
                       format_bytes(most_bytes));
    }
  }
  return text;
}

}  // namespace quaver
