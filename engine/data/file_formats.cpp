#include "engine/data/file_formats.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "core/error.h"
#include "engine/config/spelling.h"
#include "engine/data/shard.h"
#include "engine/data/token_formats.h"
#include "engine/io/compressed.h"

namespace quaver::data {
namespace {

namespace fs = std::filesystem;

// Nothing of a pipe, which can be read only once.
std::string first_bytes(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return {};
  std::string start(32, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  return start;
}

std::optional<TableFormat> table_format_of(std::string_view start, std::string_view extension) {
  if (start.starts_with("PAR1\x15")) return TableFormat::parquet;
  if (start.starts_with(std::string_view("ARROW1\0", 7))) return TableFormat::arrow_file;
  if (extension == ".parquet") return TableFormat::parquet;
  if (start.starts_with("\xFF\xFF\xFF\xFF") || extension == ".arrow" || extension == ".feather")
    return TableFormat::arrow_stream;
  return std::nullopt;
}

}  // namespace

std::string format_extension(const fs::path& path) {
  return config::lower_case(unpacked_name(path).extension().string());
}

FileKind kind_of(const fs::path& path) {
  const std::string extension = format_extension(path);
  const std::string start = first_bytes(path);
  if (start.starts_with("version https://git-lfs"))
    throw InputError("{}: this is a Git LFS pointer; `git lfs pull` fetches the file", path.string());
  const bool holds_tokens = extension == ".bin" || extension == ".npy" || extension == ".tok";
  if ((holds_tokens || table_format_of("", extension)) && unpacked_name(path) != path)
    throw InputError("{}: a {} file is read in place: decompress it first", path.string(), extension);
  if (holds_tokens || is_shard(start) || is_npy(start) || is_llmc(start)) return FileKind::tokens;
  constexpr std::array kRecordExtensions = {".jsonl", ".ndjson", ".json", ".csv", ".tsv"};
  const bool has_records =
      table_format_of(start, extension) || std::ranges::count(kRecordExtensions, extension) > 0;
  return has_records ? FileKind::records : FileKind::text;
}

std::optional<TableFormat> table_format_of(const fs::path& path) {
  return table_format_of(first_bytes(path), format_extension(path));
}

}  // namespace quaver::data
