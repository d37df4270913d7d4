#include <algorithm>
#include <utility>

#include "core/units.h"
#include "engine/config/spelling.h"
#include "engine/data/record_formats.h"

namespace quaver::data {
namespace {

// Bytes that are no UTF-8 pass, so that the record is found to be bad.
void append_json_text(std::string& line, std::string_view text) {
  line += '"';
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) < ' ') {
      line += fmt::format("\\u{:04x}", int{byte});
      continue;
    }
    if (byte == '"' || byte == '\\') line += '\\';
    line += byte;
  }
  line += '"';
}

// The library reads `"a" b` as `a b`. Such a cell had its quotes lost, or has swallowed rows.
bool is_well_quoted(std::string_view row, const std::vector<CsvCell>& cells, std::size_t delimiter_size) {
  std::size_t at = 0;
  for (const CsvCell& cell : cells) {
    at += std::size_t{cell.is_quoted};
    for (const char byte : cell.text) {
      for (int copies = cell.is_quoted && byte == '"' ? 2 : 1; copies > 0; --copies) {
        if (at >= row.size() || row[at++] != byte) return false;
      }
    }
    at += std::size_t{cell.is_quoted} + delimiter_size;
  }
  return at - delimiter_size + 1 == row.size();
}

class CsvFile final : public RecordFile {
 public:
  CsvFile(TextReader reader, char delimiter, ColumnTest is_wanted)
      : reader_(std::move(reader)), delimiter_(1, delimiter), is_wanted_(std::move(is_wanted)) {}

  int64_t bytes_read() const override { return reader_.bytes_read(); }

 private:
  // Each row keeps the lines that it has in the file, so that their numbers hold.
  std::optional<RecordLines> read() override {
    if (names_.empty()) read_header();
    RecordLines lines{.file = reader_.name(), .first = line_, .has_faults = true};
    while (lines.text.size() < kLinesBytes) {
      const std::string_view row = take_row();
      if (row.empty()) break;
      if (const std::string fault = fault_of(row); !fault.empty()) {
        lines.text.append(1, RecordLines::kFault) += fault;
      } else if (!is_blank(cells_)) {
        append_record(lines.text);
      }
      lines.text.append(std::ranges::count(row, '\n'), '\n');
    }
    return lines.text.empty() ? std::nullopt : std::optional(std::move(lines));
  }

  static bool is_blank(std::span<const CsvCell> cells) {
    return std::ranges::all_of(cells, [](const CsvCell& cell) { return config::trim(cell.text).empty(); });
  }

  // The next line end at `from` or after, counted from the next row. The last line always has one.
  std::size_t line_end(std::size_t from) {
    for (std::size_t end = 0; true;) {
      if (end = text_.find('\n', start_ + from); end != std::string::npos) return end - start_;
      text_.erase(0, std::exchange(start_, 0));
      if (text_.size() > kMostLineBytes) {
        throw InputError("{}:{}: the row is longer than the limit of {}, or a quote in it is never closed",
                         reader_.name(), line_, format_bytes(kMostLineBytes));
      }
      from = std::max(from, text_.size());
      if (reader_.read(text_)) continue;
      if (text_.empty()) return end;
      if (!text_.ends_with('\n')) text_ += '\n';
      return text_.size() - 1;
    }
  }

  // The next row, whose cells are then in `cells_`. Empty at the end.
  std::string_view peek_row() {
    std::size_t end = line_end(0);
    if (end == std::string::npos) return {};
    while (true) {
      const std::string_view lines = std::string_view(text_).substr(start_, end + 1);
      if (const std::size_t size = parse(lines, delimiter_); size > 0) return lines.substr(0, size);
      if (const std::size_t seen = std::exchange(end, line_end(2 * end + 1)); seen == end)
        throw InputError("{}:{}: a quote is never closed; the file may be cut", reader_.name(), line_);
    }
  }

  std::string_view take_row() {
    const std::string_view row = peek_row();
    start_ += row.size();
    line_ += std::ranges::count(row, '\n');
    return row;
  }

  std::size_t parse(std::string_view lines, std::string_view delimiter) {
    const TableModule& module = table_module();
    try {
      return module.parse_csv_row(lines, delimiter, cells_);
    } catch (const std::exception& error) {
      throw InputError("{}:{}: {:.300}", reader_.name(), line_, error.what());
    }
  }

  // Spreadsheets write semicolons or tabs under the name .csv, and may say so in a first line.
  void choose_delimiter(std::string_view header) {
    std::pair<bool, std::size_t> best;
    for (const char sign : {char{delimiter_[0]}, ',', ';', '\t', '|'}) {
      // In a table typed as `a, b`, the space is no part of a cell.
      std::string delimiter(1, sign);
      if (const std::size_t at = header.find(sign); at != std::string::npos && header[at + 1] == ' ')
        delimiter += ' ';
      if (parse(header, delimiter) == 0) continue;
      const auto is_known = [&](const CsvCell& cell) { return is_wanted_(config::trim(cell.text)); };
      if (const std::pair merit{std::ranges::any_of(cells_, is_known), cells_.size()}; merit > best) {
        best = merit;
        delimiter_ = delimiter;
      }
    }
  }

  void read_header() {
    bool is_stated = false;
    for (std::size_t end = 0; names_.empty() && (end = line_end(0)) != std::string::npos;) {
      const std::string line = text_.substr(start_, end + 1);
      constexpr std::string_view kStatement = "sep=";
      const bool states = line.starts_with(kStatement) && line.size() == kStatement.size() + 2;
      if (states) delimiter_ = line[kStatement.size()];
      is_stated = is_stated || states;
      if (!is_stated && line.find_first_not_of(",;\t| \n") != std::string::npos) choose_delimiter(line);
      take_row();
      if (states || line.find_first_not_of(",;\t| \n") == std::string::npos) continue;
      header_ = cells_;
      for (const CsvCell& cell : cells_) {
        const std::string name(config::trim(cell.text));
        names_.push_back(name.empty() ? fmt::format("column {}", names_.size() + 1) : name);
        is_read_.push_back(is_wanted_(name));
      }
    }
  }

  std::string fault_of(std::string_view row) const {
    if (!is_well_quoted(row, cells_, delimiter_.size()))
      return "text follows a closing quote; a cell that starts with a quote must end with one, and double "
             "those inside";
    if (is_blank(cells_)) return {};
    if (cells_.size() < names_.size() || !is_blank(std::span(cells_).subspan(names_.size())))
      return fmt::format("the row has {} cells between \"{}\", and the header, which starts with {}, has {}",
                         cells_.size(), delimiter_, config::excerpt(names_[0]), names_.size());
    if (names_.size() > 1 && std::ranges::equal(cells_, header_, {}, &CsvCell::text, &CsvCell::text))
      return "the row repeats the header";
    return {};
  }

  void append_record(std::string& line) const {
    for (std::size_t i = 0; i < names_.size(); ++i) {
      append_json_text(line += i == 0 ? '{' : ',', names_[i]);
      line += ':';
      is_read_[i] ? append_json_text(line, cells_[i].text) : void(line += "false");
    }
    line += '}';
  }

  TextReader reader_;
  std::string delimiter_;
  ColumnTest is_wanted_;
  std::string text_;
  std::size_t start_ = 0;  // of the next row
  int64_t line_ = 1;       // likewise
  std::vector<CsvCell> cells_, header_;
  std::vector<std::string> names_;
  std::vector<bool> is_read_;
};

}  // namespace

std::unique_ptr<RecordFile> open_csv(TextReader reader, char delimiter, ColumnTest is_wanted) {
  return std::make_unique<CsvFile>(std::move(reader), delimiter, std::move(is_wanted));
}

}  // namespace quaver::data
