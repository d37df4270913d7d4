#pragma once

#include "engine/data/record_file.h"
#include "engine/io/tables.h"
#include "engine/io/text.h"

// A RecordFile for each format.
namespace quaver::data {

// About the size of one RecordLines.
constexpr std::size_t kLinesBytes = 1 << 17;

using ColumnTest = std::function<bool(std::string_view name)>;

// JSON Lines, or an array of objects, or objects that each take several lines.
std::unique_ptr<RecordFile> open_json(TextReader reader);
// `delimiter` is the one that the name suggests.
std::unique_ptr<RecordFile> open_csv(TextReader reader, char delimiter, ColumnTest is_wanted);
std::unique_ptr<RecordFile> open_table(const std::filesystem::path& path, TableFormat format,
                                       const ColumnTest& is_wanted);

}  // namespace quaver::data
