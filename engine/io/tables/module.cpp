#include <arrow/array.h>
#include <arrow/csv/parser.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <utility>

#include "engine/io/tables.h"

namespace quaver {
namespace {

// An Arrow file is read a batch at a time, as it was written. Parquet is read in pages.
constexpr int64_t kMostMemoryBytes = int64_t{2} << 30;
constexpr int64_t kParquetBatchRows = 64;

void check(const arrow::Status& status) {
  if (status.IsOutOfMemory())
    throw std::runtime_error("one batch of rows needs more memory than there is, or than the limit of 2 GiB");
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename Value>
Value checked(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// NOLINTBEGIN(readability-identifier-naming): RapidJSON's streams have these names.
struct LineSink {
  using Ch = char;
  void Put(char byte) { text += byte == '\n' ? ' ' : byte; }  // only JSON that a cell holds has line ends
  void Flush() {}

  std::string& text;
};
// NOLINTEND(readability-identifier-naming)

// Appends one row as a JSON object.
class RowWriter {
 public:
  RowWriter(std::string& lines, std::size_t most_bytes)
      : sink_{lines}, json_(sink_), limit_(lines.size() + most_bytes) {}

  // A null array stands for a column that is not read.
  void write_row(const std::vector<std::string>& names, const arrow::ArrayVector& columns, int64_t row) {
    json_.StartObject();
    for (std::size_t i = 0; i < names.size(); ++i) {
      write_text(names[i]);
      columns[i] ? write(*columns[i], row) : void(json_.Bool(false));
    }
    json_.EndObject();
    sink_.text += '\n';
  }

 private:
  template <typename Array>
  static const Array& as(const arrow::Array& array) {
    return static_cast<const Array&>(array);
  }

  void require_room(std::size_t bytes) const {
    if (sink_.text.size() + bytes > limit_)
      throw std::runtime_error("the row is larger than the limit of 64 MiB");
  }

  void write_text(std::string_view text) {
    require_room(text.size());
    json_.String(text.empty() ? "" : text.data(), static_cast<rapidjson::SizeType>(text.size()));
  }

  void write_real(double number) { std::isfinite(number) ? json_.Double(number) : json_.Null(); }

  static std::optional<std::string_view> text_of(const arrow::Array& array, int64_t row) {
    using arrow::Type;
    switch (array.type_id()) {
      case Type::STRING:
      case Type::BINARY: return as<arrow::BinaryArray>(array).GetView(row);
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY: return as<arrow::LargeBinaryArray>(array).GetView(row);
      case Type::STRING_VIEW:
      case Type::BINARY_VIEW: return as<arrow::BinaryViewArray>(array).GetView(row);
      default: return std::nullopt;
    }
  }

  template <typename List>
  void write_list(const arrow::Array& array, int64_t row) {
    const List& list = as<List>(array);
    json_.StartArray();
    for (int64_t i = 0; i < list.value_length(row); ++i) write(*list.values(), list.value_offset(row) + i);
    json_.EndArray();
  }

  void write_struct(const arrow::StructArray& members, int64_t row) {
    json_.StartObject();
    for (int i = 0; i < members.num_fields(); ++i) {
      if (members.field(i)->IsNull(row)) continue;
      write_text(members.struct_type()->field(i)->name());
      write(*members.field(i), row);
    }
    json_.EndObject();
  }

  void write_map(const arrow::MapArray& map, int64_t row) {
    json_.StartObject();
    for (int64_t i = map.value_offset(row); i < map.value_offset(row + 1); ++i) {
      write_as_text(*map.keys(), i);
      write(*map.items(), i);
    }
    json_.EndObject();
  }

  void write_extension(const arrow::ExtensionArray& array, int64_t row) {
    const std::optional<std::string_view> text = text_of(*array.storage(), row);
    if (!text || array.extension_type()->extension_name() != "arrow.json")
      return write(*array.storage(), row);
    require_room(text->size());
    json_.RawValue(text->empty() ? "" : text->data(), text->size(), rapidjson::kObjectType);
  }

  void write_as_text(const arrow::Array& array, int64_t row) {
    const std::optional<std::string_view> text = text_of(array, row);
    text ? write_text(*text) : write_text(checked(array.GetScalar(row))->ToString());
  }

  void write(const arrow::Array& array, int64_t row) {
    using arrow::Type;
    require_room(0);
    if (array.IsNull(row)) return void(json_.Null());
    switch (array.type_id()) {
      case Type::BOOL: return void(json_.Bool(as<arrow::BooleanArray>(array).Value(row)));
      case Type::INT8: return void(json_.Int(as<arrow::Int8Array>(array).Value(row)));
      case Type::INT16: return void(json_.Int(as<arrow::Int16Array>(array).Value(row)));
      case Type::INT32: return void(json_.Int(as<arrow::Int32Array>(array).Value(row)));
      case Type::INT64: return void(json_.Int64(as<arrow::Int64Array>(array).Value(row)));
      case Type::UINT8: return void(json_.Uint(as<arrow::UInt8Array>(array).Value(row)));
      case Type::UINT16: return void(json_.Uint(as<arrow::UInt16Array>(array).Value(row)));
      case Type::UINT32: return void(json_.Uint(as<arrow::UInt32Array>(array).Value(row)));
      case Type::UINT64: return void(json_.Uint64(as<arrow::UInt64Array>(array).Value(row)));
      case Type::FLOAT: return write_real(as<arrow::FloatArray>(array).Value(row));
      case Type::DOUBLE: return write_real(as<arrow::DoubleArray>(array).Value(row));
      case Type::LIST: return write_list<arrow::ListArray>(array, row);
      case Type::LARGE_LIST: return write_list<arrow::LargeListArray>(array, row);
      case Type::LIST_VIEW: return write_list<arrow::ListViewArray>(array, row);
      case Type::LARGE_LIST_VIEW: return write_list<arrow::LargeListViewArray>(array, row);
      case Type::FIXED_SIZE_LIST: return write_list<arrow::FixedSizeListArray>(array, row);
      case Type::STRUCT: return write_struct(as<arrow::StructArray>(array), row);
      case Type::MAP: return write_map(as<arrow::MapArray>(array), row);
      case Type::EXTENSION: return write_extension(as<arrow::ExtensionArray>(array), row);
      case Type::DICTIONARY: {
        const auto& coded = as<arrow::DictionaryArray>(array);
        return write(*coded.dictionary(), coded.GetValueIndex(row));
      }
      default: return write_as_text(array, row);  // dates and decimals too
    }
  }

  LineSink sink_;
  rapidjson::Writer<LineSink> json_;
  std::size_t limit_;
};

// Never destroyed: the library's own threads may free a buffer after its file is closed.
arrow::MemoryPool* capped_pool() {
  static auto* const pool = new arrow::CappedMemoryPool(arrow::system_memory_pool(), kMostMemoryBytes);
  return pool;
}

// What the formats share.
class BatchTable : public Table {
 public:
  std::vector<std::string> columns() const final { return names_; }

  std::string metadata(const std::string& key) const final {
    return schema_->metadata() ? schema_->metadata()->Get(key).ValueOr("") : "";
  }

  void select(const std::vector<bool>& is_wanted) final { is_wanted_ = is_wanted; }

  int64_t read(std::string& lines, std::size_t bytes) final {
    int64_t rows = 0;
    for (; lines.size() < bytes && has_row(); ++rows)
      RowWriter(lines, most_row_bytes_).write_row(names_, columns_, row_++);
    return rows;
  }

 protected:
  BatchTable(const std::string& path, std::size_t most_row_bytes)
      : file_(checked(arrow::io::ReadableFile::Open(path, capped_pool()))), most_row_bytes_(most_row_bytes) {}

  void set_schema(std::shared_ptr<arrow::Schema> schema) {
    schema_ = std::move(schema);
    names_ = schema_->field_names();
    is_wanted_.assign(names_.size(), true);
  }

  // Null at the end. It has all columns, or the wanted ones alone.
  virtual std::shared_ptr<arrow::RecordBatch> next_batch() = 0;

  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::vector<bool> is_wanted_;

 private:
  bool has_row() {
    while (row_ == rows_) {
      columns_.assign(names_.size(), nullptr);
      const std::shared_ptr<arrow::RecordBatch> batch = next_batch();
      if (!batch) return false;
      check(batch->Validate());
      const bool is_whole = batch->num_columns() == std::ssize(names_);
      for (std::size_t i = 0, taken = 0; i < names_.size(); ++i) {
        if (!is_wanted_[i]) continue;
        columns_[i] = batch->columns().at(is_whole ? i : taken++);
        check(columns_[i]->ValidateFull());
      }
      row_ = 0;
      rows_ = batch->num_rows();
    }
    return true;
  }

  std::size_t most_row_bytes_;
  std::shared_ptr<arrow::Schema> schema_;
  std::vector<std::string> names_;
  arrow::ArrayVector columns_;  // of the present batch
  int64_t row_ = 0, rows_ = 0;
};

class ParquetTable final : public BatchTable {
 public:
  ParquetTable(const std::string& path, std::size_t most_row_bytes) : BatchTable(path, most_row_bytes) {
    parquet::ReaderProperties pages(capped_pool());
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches;
    batches.set_batch_size(kParquetBatchRows);
    batches.set_pre_buffer(false);
    batches.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, pages));
    reader_ = checked(builder.memory_pool(capped_pool())->properties(batches)->Build());
    std::shared_ptr<arrow::Schema> schema;
    check(reader_->GetSchema(&schema));
    set_schema(std::move(schema));
  }

  double share_read() const override {
    return static_cast<double>(rows_read_) / static_cast<double>(std::max<int64_t>(stated_rows(), 1));
  }

 private:
  int64_t stated_rows() const { return reader_->parquet_reader()->metadata()->num_rows(); }

  static void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
    if (field.is_leaf()) leaves.push_back(field.column_index);
    for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    std::shared_ptr<arrow::RecordBatch> batch;
    while (!group_ || !(batch = checked(group_->Next()))) {
      if (next_group_ == reader_->num_row_groups()) {
        if (rows_read_ == stated_rows()) return nullptr;
        throw std::runtime_error("the file should have " + std::to_string(stated_rows()) + " rows");
      }
      std::vector<int> leaves;
      for (std::size_t i = 0; i < is_wanted_.size(); ++i) {
        if (is_wanted_[i]) add_leaves(reader_->manifest().schema_fields.at(i), leaves);
      }
      group_ = checked(reader_->GetRecordBatchReader({next_group_++}, leaves));
    }
    rows_read_ += batch->num_rows();
    return batch;
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int next_group_ = 0;
  int64_t rows_read_ = 0;
};

class ArrowTable final : public BatchTable {
 public:
  ArrowTable(const std::string& path, bool is_stream, std::size_t most_row_bytes)
      : BatchTable(path, most_row_bytes) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = capped_pool();
    options.use_threads = false;
    if (is_stream) {
      require_end_mark();
      stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
    } else {
      indexed_ = checked(arrow::ipc::RecordBatchFileReader::Open(file_, options));
    }
    set_schema(is_stream ? stream_->schema() : indexed_->schema());
  }

  double share_read() const override {
    if (indexed_) return static_cast<double>(next_batch_) / std::max(indexed_->num_record_batches(), 1);
    return static_cast<double>(checked(file_->Tell())) / static_cast<double>(checked(file_->GetSize()));
  }

 private:
  // The library takes a stream that is cut between two batches for a whole one.
  void require_end_mark() const {
    constexpr std::string_view kMark("\xFF\xFF\xFF\xFF\0\0\0\0", 8);
    const int64_t start = std::max<int64_t>(checked(file_->GetSize()) - std::ssize(kMark), 0);
    if (checked(file_->ReadAt(start, std::ssize(kMark)))->ToString() != kMark)
      throw std::runtime_error("the stream lacks the mark of its end");
    check(file_->Seek(0));
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    if (indexed_) {
      return next_batch_ < indexed_->num_record_batches() ? checked(indexed_->ReadRecordBatch(next_batch_++))
                                                          : nullptr;
    }
    std::shared_ptr<arrow::RecordBatch> batch = checked(stream_->Next());
    if (!batch && checked(file_->Tell()) != checked(file_->GetSize()))
      throw std::runtime_error("the stream ends before the file does");
    return batch;
  }

  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  int next_batch_ = 0;
};

std::unique_ptr<Table> open_table(const std::string& path, TableFormat format, std::size_t most_row_bytes) {
  if (format == TableFormat::parquet) return std::make_unique<ParquetTable>(path, most_row_bytes);
  return std::make_unique<ArrowTable>(path, format == TableFormat::arrow_stream, most_row_bytes);
}

std::size_t parse_csv_row(std::string_view text, std::string_view delimiter, std::vector<CsvCell>& cells) {
  arrow::csv::ParseOptions options;
  options.delimiter = delimiter.at(0);
  if (delimiter.size() > 1) options.delimiter_string = delimiter;
  options.newlines_in_values = true;
  options.ignore_empty_lines = false;
  arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, -1, -1, 1);
  uint32_t size = 0;
  const arrow::Status status = parser.Parse(text, &size);
  cells.clear();
  // With no whole row it cannot count the columns, and calls that invalid.
  if (status.IsInvalid()) return 0;
  check(status);
  if (parser.num_rows() == 0) return 0;
  check(parser.VisitLastRow([&](const uint8_t* bytes, uint32_t count, bool is_quoted, bool /*is_missing*/) {
    cells.push_back({std::string(bytes, bytes + count), is_quoted});
    return arrow::Status::OK();
  }));
  return size;
}

}  // namespace
}  // namespace quaver

extern "C" const quaver::TableModule quaver_tables_module = {quaver::open_table, quaver::parse_csv_row};
