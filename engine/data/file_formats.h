#pragma once

#include <filesystem>
#include <optional>

#include "engine/io/tables.h"

namespace quaver::data {

enum class FileKind : uint8_t { text, records, tokens };

// By its first bytes, or else its extension.
FileKind kind_of(const std::filesystem::path& path);

// The same for a file of records that is Parquet or Arrow.
std::optional<TableFormat> table_format_of(const std::filesystem::path& path);

// In lower case, and that before a .gz or .zst.
std::string format_extension(const std::filesystem::path& path);

}  // namespace quaver::data
