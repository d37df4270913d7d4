#include "engine/data/record_file.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/data/file_formats.h"
#include "engine/data/record_formats.h"
#include "engine/io/compressed.h"
#include "engine/tokenizers/jinja.h"

namespace quaver::data {
namespace {

constexpr std::string_view kSkipHint = " (data.on_bad_record: skip leaves bad records out)";

template <typename Action>
auto with_skip_hint(const Action& action) {
  try {
    return action();
  } catch (const BadTextError& error) {
    throw InputError("{}{}", error.what(), kSkipHint);
  }
}

}  // namespace

std::string RecordLines::place(int64_t number) const {
  return unit != nullptr ? fmt::format("{}: {} {}", file, unit, number) : fmt::format("{}:{}", file, number);
}

std::optional<RecordLines> RecordFile::next() {
  return with_skip_hint([&] { return read(); });
}

std::unique_ptr<RecordFile> open_records(const std::filesystem::path& path, const DataConfig& data,
                                         const std::vector<std::string>& fields) {
  std::set<std::string> wanted;
  for (const std::string& ours : fields) wanted.insert(config::lower_case(their_name(data.fields, ours)));
  const auto is_wanted = [wanted](std::string_view name) {
    return wanted.contains(config::lower_case(name));
  };
  if (const std::optional<TableFormat> format = table_format_of(path))
    return open_table(path, *format, is_wanted);
  TextReader reader(unpacked_source(path), path.string());
  if (data.on_bad_record == OnBadRecord::skip) reader.mark_bad_characters();
  const std::string extension = format_extension(path);
  if (extension == ".csv" || extension == ".tsv")
    return open_csv(std::move(reader), extension == ".csv" ? ',' : '\t', is_wanted);
  return with_skip_hint([&] { return open_json(std::move(reader)); });
}

void visit_records(const RecordLines& lines, const DataConfig& data, Notes& notes,
                   const std::function<void(RecordFields&, int64_t)>& visit) {
  std::string_view rest = lines.text;
  for (int64_t number = lines.first; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (!line.starts_with('{') && config::trim(line).empty()) continue;
    try {
      if (lines.has_faults && line.starts_with(RecordLines::kFault)) throw InputError("{}", line.substr(1));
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
