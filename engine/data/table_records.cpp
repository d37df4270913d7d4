#include <algorithm>
#include <utility>

#include "engine/config/spelling.h"
#include "engine/data/file_formats.h"
#include "engine/data/record_formats.h"
#include "engine/io/json_value.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

// Calls the module, and names the file in what it throws.
template <typename Action>
auto on_table(const fs::path& path, TableFormat format, int64_t rows_read, const Action& action) {
  const TableModule& module = table_module();
  try {
    return action(module);
  } catch (const std::exception& error) {
    throw InputError("{}: the {} file is cut or damaged{}: {:.300}", path.string(),
                     format == TableFormat::parquet ? "Parquet" : "Arrow",
                     rows_read > 0 ? fmt::format(", after row {}", rows_read) : "",
                     config::trim(error.what()));
  }
}

std::unique_ptr<Table> open_checked(const fs::path& path, TableFormat format) {
  file_source(path);  // says best why a file cannot be opened
  return on_table(path, format, 0, [&](const TableModule& module) {
    return module.open(path.string(), format, kMostLineBytes);
  });
}

class TableFile final : public RecordFile {
 public:
  TableFile(fs::path path, TableFormat format, const ColumnTest& is_wanted)
      : path_(std::move(path)),
        format_(format),
        table_(open_checked(path_, format)),
        bytes_(fs::file_size(path_)) {
    std::vector<bool> wanted;
    for (const std::string& name : table_->columns()) wanted.push_back(is_wanted(name));
    table_->select(wanted);
  }

  int64_t bytes_read() const override {
    return static_cast<int64_t>(std::min(table_->share_read(), 1.0) * static_cast<double>(bytes_));
  }

 private:
  std::optional<RecordLines> read() override {
    RecordLines lines{.file = path_.string(), .first = rows_ + 1, .unit = "row"};
    rows_ += on_table(path_, format_, rows_,
                      [&](const TableModule&) { return table_->read(lines.text, kLinesBytes); });
    return lines.text.empty() ? std::nullopt : std::optional(std::move(lines));
  }

  fs::path path_;
  TableFormat format_;
  std::unique_ptr<Table> table_;
  uintmax_t bytes_;
  int64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<RecordFile> open_table(const fs::path& path, TableFormat format,
                                       const ColumnTest& is_wanted) {
  return std::make_unique<TableFile>(path, format, is_wanted);
}

std::vector<std::string> class_names(const std::vector<fs::path>& files, const DataConfig& data,
                                     std::string_view field) {
  const std::string column = config::lower_case(their_name(data.fields, field));
  std::vector<std::string> names;
  for (const fs::path& path : files) {
    const std::optional<TableFormat> format = table_format_of(path);
    const std::string text = format ? open_checked(path, *format)->metadata("huggingface") : "";
    if (text.empty()) continue;
    std::vector<std::string> own;
    const JsonValue features = JsonValue::parse(text, path.string() + ": its metadata")["info"]["features"];
    features.for_each_member([&](const std::string& key, const JsonValue& given) {
      if (config::lower_case(key) != column) return;
      // Older files have a list's feature as a list of one.
      const JsonValue feature = given.is_array() && !given.elements().empty() ? given.elements()[0] : given;
      for (const JsonValue& name :
           (feature.has("feature") ? feature["feature"] : feature)["names"].elements())
        own.push_back(name.string());
    });
    if (names.empty()) names = own;
    if (!own.empty() && own != names) {
      throw InputError("{}: its classes, {}, are not those of the files before it, {}", path.string(),
                       config::join(own, ", "), config::join(names, ", "));
    }
  }
  return names;
}

}  // namespace quaver::data
