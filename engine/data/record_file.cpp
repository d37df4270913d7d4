#include "engine/data/record_file.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/units.h"
#include "engine/config/spelling.h"
#include "engine/io/text.h"
#include "engine/tokenizers/jinja.h"

namespace quaver::data {
namespace {

constexpr std::size_t kLinesBytes = 1 << 17;
constexpr std::string_view kSkipHint =
    "\ndata.on_bad_record: skip would leave bad records out, and count them";

class JsonLinesFile final : public RecordFile {
 public:
  explicit JsonLinesFile(TextReader reader) : reader_(std::move(reader)) {}

  std::optional<RecordLines> next() override {
    RecordLines lines{.file = reader_.name(), .first = reader_.line()};
    lines.text.reserve(2 * kLinesBytes);
    lines.text += rest_;
    bool has_more = true;
    while (has_more && (lines.text.size() < kLinesBytes || reader_.line() == lines.first)) {
      has_more = read(lines.text);
      if (lines.text.size() > kMostLineBytes && lines.text.find('\n') > kMostLineBytes) {
        throw InputError("{}: the line is longer than the limit of {}", lines.place(lines.first),
                         format_bytes(kMostLineBytes));
      }
    }
    const std::size_t end = has_more ? lines.text.rfind('\n') + 1 : lines.text.size();
    rest_.assign(lines.text, end);
    lines.text.resize(end);
    return end > 0 ? std::optional(std::move(lines)) : std::nullopt;
  }

  int64_t bytes_read() const override { return reader_.bytes_read(); }

 private:
  bool read(std::string& text) {
    try {
      return reader_.read(text);
    } catch (const BadTextError& error) {
      throw InputError("{}{}", error.what(), kSkipHint);
    }
  }

  TextReader reader_;
  std::string rest_;  // the start of a line
};

}  // namespace

std::string RecordLines::place(int64_t number) const {
  return unit != nullptr ? fmt::format("{}: {} {}", file, unit, number) : fmt::format("{}:{}", file, number);
}

std::unique_ptr<RecordFile> open_records(const std::filesystem::path& path, const DataConfig& data,
                                         const std::vector<std::string>& /*fields*/) {
  TextReader reader(path);
  if (data.on_bad_record == OnBadRecord::skip) reader.mark_bad_characters();
  return std::make_unique<JsonLinesFile>(std::move(reader));
}

void visit_records(const RecordLines& lines, const DataConfig& data, Notes& notes,
                   const std::function<void(RecordFields&, int64_t)>& visit) {
  std::string_view rest = lines.text;
  for (int64_t number = lines.first; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (!line.starts_with('{') && config::trim(line).empty()) continue;
    try {
      RecordFields record(line, data.fields, notes);
      visit(record, number);
      record.note_ignored();
      ++notes.records;
    } catch (const TemplateError& error) {
      throw InputError("{}: {}", lines.place(number), error.what());
    } catch (const InputError& error) {
      std::string message = fmt::format("{}: {}", lines.place(number), error.what());
      if (data.on_bad_record == OnBadRecord::error) throw InputError("{}{}", message, kSkipHint);
      notes.add_bad_record(std::move(message));
    }
  }
}

void for_each_record(const std::vector<std::filesystem::path>& files, const DataConfig& data,
                     const std::vector<std::string>& fields,
                     const std::function<void(RecordFields&)>& visit) {
  for (const std::filesystem::path& path : files) {
    const std::unique_ptr<RecordFile> file = open_records(path, data, fields);
    Notes unheard;  // tokenizing will find the same
    while (const std::optional<RecordLines> lines = file->next())
      visit_records(*lines, data, unheard, [&](RecordFields& record, int64_t /*number*/) { visit(record); });
  }
}

}  // namespace quaver::data
