#include "engine/io/json_stream.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <utility>

#include "core/units.h"

namespace quaver {

// The text as RapidJSON reads it. What the library takes of an element is copied out.
class JsonStream::Input {
 public:
  using Ch = char;

  Input(TextReader source, std::string start, std::size_t most_bytes)
      : reader(std::move(source)), text_(std::move(start)), most_bytes_(most_bytes) {}

  // NOLINTBEGIN(readability-identifier-naming): RapidJSON's streams have these names.
  char Peek() { return at_ < text_.size() || refill() ? text_[at_] : '\0'; }
  char Take() {
    const char byte = Peek();
    if (byte == '\0') return byte;
    ++at_;
    line_ += int{byte == '\n'};
    if (copy_ != nullptr) *copy_ += byte == '\n' ? ' ' : byte;
    return byte;
  }
  std::size_t Tell() const { return 0; }
  // Only parsing in place calls these.
  char* PutBegin() { return nullptr; }
  void Put(char /*byte*/) {}
  std::size_t PutEnd(char* /*begin*/) { return 0; }
  // NOLINTEND(readability-identifier-naming)

  char next_sign() {
    rapidjson::SkipWhitespace(*this);
    return Peek();
  }

  void copy_value(std::string& lines) {
    copy_ = &lines;
    copy_start_ = lines.size();
    rapidjson::BaseReaderHandler<> ignorer;
    constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseStopWhenDoneFlag;
    const rapidjson::ParseResult result = parser_.Parse<kFlags>(*this, ignorer);
    copy_ = nullptr;
    if (result.IsError()) fail(rapidjson::GetParseError_En(result.Code()));
    lines += '\n';
  }

  [[noreturn]] void fail(std::string_view cause) {
    throw InputError("{}:{}: not valid JSON: {}", reader.name(), line_,
                     Peek() == '\0' ? "the file ends early" : cause);
  }

  TextReader reader;

 private:
  bool refill() {
    if (copy_ != nullptr && copy_->size() - copy_start_ > most_bytes_) {
      throw InputError("{}:{}: the record is longer than the limit of {}", reader.name(), line_,
                       format_bytes(static_cast<std::int64_t>(most_bytes_)));
    }
    text_.clear();
    at_ = 0;
    return reader.read(text_);
  }

  rapidjson::Reader parser_;
  std::string text_;
  std::size_t most_bytes_;
  std::size_t at_ = 0;
  std::int64_t line_ = 1;
  std::string* copy_ = nullptr;
  std::size_t copy_start_ = 0;
};

JsonStream::JsonStream(TextReader reader, std::string start, std::size_t most_bytes)
    : input_(std::make_unique<Input>(std::move(reader), std::move(start), most_bytes)),
      is_array_(input_->next_sign() == '[') {
  if (is_array_) input_->Take();
}

JsonStream::~JsonStream() = default;

bool JsonStream::read(std::string& lines) {
  if (has_ended_) return false;
  const char sign = input_->next_sign();
  if (sign == (is_array_ ? ']' : '\0')) {
    has_ended_ = true;
    input_->Take();
    if (input_->next_sign() != '\0') input_->fail("text follows the end of the array");
    return false;
  }
  if (!std::exchange(is_first_, false) && is_array_) {
    if (sign != ',') input_->fail("a comma or the closing bracket is missing");
    input_->Take();
    if (input_->next_sign() == ']') input_->fail("a comma follows the last element");
  }
  input_->copy_value(lines);
  return true;
}

std::int64_t JsonStream::bytes_read() const { return input_->reader.bytes_read(); }

}  // namespace quaver
