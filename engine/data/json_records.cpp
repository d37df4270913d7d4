#include <utility>

#include "core/units.h"
#include "engine/config/spelling.h"
#include "engine/data/record_formats.h"
#include "engine/io/json_stream.h"

namespace quaver::data {
namespace {

class JsonLinesFile final : public RecordFile {
 public:
  JsonLinesFile(TextReader reader, std::string start) : reader_(std::move(reader)), rest_(std::move(start)) {}

  int64_t bytes_read() const override { return reader_.bytes_read(); }

 private:
  std::optional<RecordLines> read() override {
    RecordLines lines{.file = reader_.name(), .first = line_};
    lines.text.reserve(2 * kLinesBytes);
    lines.text += rest_;
    bool has_more = true;
    while (has_more && (lines.text.size() < kLinesBytes || reader_.line() == lines.first)) {
      has_more = reader_.read(lines.text);
      if (lines.text.size() > kMostLineBytes && lines.text.find('\n') > kMostLineBytes) {
        throw InputError("{}: the line is longer than the limit of {}", lines.place(lines.first),
                         format_bytes(kMostLineBytes));
      }
    }
    const std::size_t end = has_more ? lines.text.rfind('\n') + 1 : lines.text.size();
    rest_.assign(lines.text, end);
    lines.text.resize(end);
    line_ = reader_.line();
    return end > 0 ? std::optional(std::move(lines)) : std::nullopt;
  }

  TextReader reader_;
  std::string rest_;  // read, and not yet handed out
  int64_t line_ = 1;  // that it starts in
};

class JsonStreamFile final : public RecordFile {
 public:
  JsonStreamFile(TextReader reader, std::string start)
      : name_(reader.name()), stream_(std::move(reader), std::move(start), kMostLineBytes) {}

  int64_t bytes_read() const override { return stream_.bytes_read(); }

 private:
  std::optional<RecordLines> read() override {
    RecordLines lines{.file = name_, .first = records_ + 1, .unit = "record"};
    while (lines.text.size() < kLinesBytes && stream_.read(lines.text)) ++records_;
    return lines.text.empty() ? std::nullopt : std::optional(std::move(lines));
  }

  std::string name_;
  JsonStream stream_;
  int64_t records_ = 0;
};

}  // namespace

std::unique_ptr<RecordFile> open_json(TextReader reader) {
  std::string start;
  reader.read(start);
  const std::string_view text = config::trim(start);
  if (text.starts_with('[') || config::trim(text.substr(0, text.find('\n'))) == "{")
    return std::make_unique<JsonStreamFile>(std::move(reader), std::move(start));
  return std::make_unique<JsonLinesFile>(std::move(reader), std::move(start));
}

}  // namespace quaver::data
