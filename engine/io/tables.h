#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// Parquet, Arrow and CSV, read by Apache Arrow. That is large, so the code which calls it is a module of its
// own, in tables/, and is loaded on first use. The module throws std::exception with the cause alone.
namespace quaver {

class Table {
 public:
  virtual ~Table() = default;

  virtual std::vector<std::string> columns() const = 0;
  // A value of the schema's metadata, or nothing.
  virtual std::string metadata(const std::string& key) const = 0;

  // Before the first read. The other columns are not read, and hold `false` in each row.
  virtual void select(const std::vector<bool>& is_wanted) = 0;
  // Appends rows as JSON Lines until `lines` has `bytes` or the table ends, and counts them. Below the top
  // level, objects lose their null members: a column of structs has the keys of all its rows.
  virtual int64_t read(std::string& lines, std::size_t bytes) = 0;
  virtual double share_read() const = 0;
};

struct CsvCell {
  std::string text;
  bool is_quoted = false;
};

enum class TableFormat : uint8_t { parquet, arrow_file, arrow_stream };

struct TableModule {
  // A row may become at most `most_row_bytes` of JSON.
  std::unique_ptr<Table> (*open)(const std::string& path, TableFormat format, std::size_t most_row_bytes);
  // Sets `cells` to those of the first row, and returns its size with the line end: 0 if `text` ends first.
  std::size_t (*parse_csv_row)(std::string_view text, std::string_view delimiter,
                               std::vector<CsvCell>& cells);
};

// Throws Error if the module is not in lib/quaver, beside the executable or its folder.
const TableModule& table_module();

}  // namespace quaver
