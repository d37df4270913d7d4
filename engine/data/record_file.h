#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "engine/data/record_fields.h"

// Files of records, in any format.
namespace quaver::data {

constexpr int64_t kMostLineBytes = 64 << 20;

// Some records that follow one another, as JSON Lines.
struct RecordLines {
  // With `has_faults`, a line that starts with this says why a row could not become a record.
  static constexpr char kFault = '!';

  // Where line `number` came from, as errors begin.
  std::string place(int64_t number) const;

  std::string file;
  std::string text;
  int64_t first = 1;           // the number of the first line
  const char* unit = nullptr;  // what the numbers count, unless it is the file's lines: "row"
  bool has_faults = false;
};

class RecordFile {
 public:
  virtual ~RecordFile() = default;

  // Empty once the file is used up.
  std::optional<RecordLines> next();
  virtual int64_t bytes_read() const = 0;

 private:
  virtual std::optional<RecordLines> read() = 0;
};

// `fields` are our names of those that may be read.
std::unique_ptr<RecordFile> open_records(const std::filesystem::path& path, const DataConfig& data,
                                         const std::vector<std::string>& fields);

// Calls `visit(record, its number)` for each. A record that is no object, or for which `visit` throws
// InputError, is bad: data.on_bad_record has it noted, or thrown with its place.
void visit_records(const RecordLines& lines, const DataConfig& data, Notes& notes,
                   const std::function<void(RecordFields&, int64_t)>& visit);

// The same for all records of `files`, in order and on one thread.
void for_each_record(const std::vector<std::filesystem::path>& files, const DataConfig& data,
                     const std::vector<std::string>& fields, const std::function<void(RecordFields&)>& visit);

// The names of the classes that the numbers of our `field` stand for, if Parquet or Arrow files give them.
std::vector<std::string> class_names(const std::vector<std::filesystem::path>& files, const DataConfig& data,
                                     std::string_view field);

}  // namespace quaver::data
