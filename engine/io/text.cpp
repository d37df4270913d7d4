#include "engine/io/text.h"

#include <rapidjson/encodedstream.h>

#include <array>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/units.h"

namespace quaver {
namespace {

using namespace std::string_view_literals;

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
    Signature{"PAR1\x15"sv, "a Parquet file, not text"},
};

}  // namespace

// These have a name, as the members of a class with linkage should.
namespace streams {

// NOLINTBEGIN(readability-identifier-naming): RapidJSON's streams have these names.

// A source as RapidJSON reads it. Past its end it gives zeros, and counts them.
class ByteStream {
 public:
  using Ch = unsigned char;

  explicit ByteStream(ByteSource& source) : source_(source) { refill(); }

  Ch Take() { return next_ != end_ ? *next_++ : take_after_refill(); }
  // The spaces after a very short text say nothing about its encoding, as zeros would.
  const Ch* Peek4() const { return reinterpret_cast<const Ch*>(buffer_.data()); }

  std::string_view start() const { return {buffer_.data(), buffer_.size()}; }
  int bytes_past_end() const { return past_end_; }

 private:
  void refill() {
    std::size_t size = 0;
    for (std::size_t count = 1; count > 0 && size < buffer_.size(); size += count)
      count = source_.read(std::span(buffer_).subspan(size));
    next_ = Peek4();
    end_ = next_ + size;
  }

  [[gnu::noinline]] Ch take_after_refill() {
    if (past_end_ == 0) refill();
    if (next_ != end_) return *next_++;
    ++past_end_;
    return 0;
  }

  ByteSource& source_;
  std::vector<char> buffer_ = std::vector<char>(kPieceBytes, ' ');
  const Ch* next_ = nullptr;
  const Ch* end_ = nullptr;
  int past_end_ = 0;
};

using UnitStream = rapidjson::AutoUTFInputStream<unsigned, ByteStream>;

// The units of one character. One that is cut short must not swallow the line end after it.
struct CharacterStream {
  using Ch = unsigned;
  rapidjson::UTFType GetType() const { return units.GetType(); }
  Ch Take() {
    is_cut = !std::exchange(is_first, false) && units.Peek() < 0x80;
    return is_cut ? 0 : units.Take();
  }

  UnitStream& units;
  bool is_first = true;
  bool is_cut = false;
};

struct Utf8Sink {
  using Ch = char;
  void Put(char byte) { *next++ = byte; }

  char* next;
};

// NOLINTEND(readability-identifier-naming)

}  // namespace streams

using namespace streams;

class TextReader::Decoder {
 public:
  Decoder(std::unique_ptr<ByteSource> bytes, std::string input_name)
      : source(std::move(bytes)), name(std::move(input_name)), bytes_(*source), units_(bytes_) {
    for (const Signature& signature : kNotText) {
      if (bytes_.start().starts_with(signature.magic))
        throw InputError("{}: this is {}", name, signature.what);
    }
  }

  bool read(std::string& text) {
    std::array<char, kPieceBytes + 4> piece;  // the last character may take four bytes
    char* next = piece.data();
    while (next < piece.data() + kPieceBytes) {
      // Most characters are one unit in every encoding, and no line end.
      if (const unsigned unit = units_.Peek(); unit > '\r' && unit < 0x80) {
        *next++ = static_cast<char>(units_.Take());
        continue;
      }
      // The stream is always one unit ahead, so it may be past the end, but by no part of a unit.
      if (bytes_.bytes_past_end() >= unit_bytes() && (bytes_.bytes_past_end() == unit_bytes() || has_ended_))
        break;
      Utf8Sink sink{next};
      copy_character(sink);
      next = sink.next;
    }
    text.append(piece.data(), next);
    return next != piece.data();
  }

  std::unique_ptr<ByteSource> source;
  std::string name;
  std::int64_t line = 1;
  bool marks_bad_characters = false;

 private:
  int unit_bytes() const {
    return units_.GetType() == rapidjson::kUTF8 ? 1 : (units_.GetType() <= rapidjson::kUTF16BE ? 2 : 4);
  }

  void copy_character(Utf8Sink& sink) {
    const unsigned first = units_.Peek();
    unsigned code = 0;
    CharacterStream character{units_};
    const bool is_decoded = rapidjson::AutoUTF<unsigned>::Decode(character, &code);
    has_ended_ = bytes_.bytes_past_end() > unit_bytes() || (character.is_cut && bytes_.bytes_past_end() > 0);
    // The library lets a surrogate through in UTF-32.
    if (has_ended_ || !is_decoded || code == 0 || (code >= 0xD800 && code <= 0xDFFF)) {
      if (!marks_bad_characters) throw BadTextError("{}:{}: {}", name, line, describe_bad(first));
      return sink.Put(kBadCharacter);
    }
    if (code != '\r' && code != '\n') return rapidjson::UTF8<>::Encode(sink, code);
    if (code == '\r' && units_.Peek() == '\n') units_.Take();
    ++line;
    sink.Put('\n');
  }

  std::string describe_bad(unsigned first) const {
    const int bits = 8 * unit_bytes();
    if (has_ended_) {
      return fmt::format("the file ends inside a UTF-{} character{}", bits,
                         bits == 8 ? ", or has another encoding: save it as UTF-8" : "");
    }
    if (first == 0) return "a zero byte: this is binary data, not text";
    if (bits == 8) return fmt::format("byte 0x{:02X} is not valid UTF-8: save the file as UTF-8", first);
    return fmt::format("0x{:X} is not valid UTF-{}", first, bits);
  }

  ByteStream bytes_;
  UnitStream units_;
  bool has_ended_ = false;  // inside a character
};

TextReader::TextReader(std::unique_ptr<ByteSource> source, std::string name)
    : decoder_(std::make_unique<Decoder>(std::move(source), std::move(name))) {}
TextReader::TextReader(TextReader&&) noexcept = default;
TextReader::~TextReader() = default;

void TextReader::mark_bad_characters() { decoder_->marks_bad_characters = true; }
bool TextReader::read(std::string& text) { return decoder_->read(text); }
std::int64_t TextReader::bytes_read() const { return decoder_->source->position(); }
std::int64_t TextReader::line() const { return decoder_->line; }
const std::string& TextReader::name() const { return decoder_->name; }

std::string decode_text(std::string_view bytes, const std::string& name) {
  std::string text;
  for (TextReader reader(memory_source(bytes), name); reader.read(text);) continue;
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
