#include "engine/storage/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <optional>
#include <set>

#include "engine/io/file.h"
#include "engine/io/json.h"

namespace quaver {
namespace {

static_assert(std::endian::native == std::endian::little, "every file format here is little-endian");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";

struct StoredType {
  std::string_view name;
  int64_t width;
  std::optional<DType> dtype;
};

constexpr StoredType kStoredTypes[] = {{"F32", 4, DType::f32},
                                       {"BF16", 2, DType::bf16},
                                       {"F16", 2, DType::f16},
                                       {"F8_E4M3", 1, DType::e4m3},
                                       {"F8_E5M2", 1, DType::e5m2},
                                       {"I32", 4, DType::i32},
                                       {"U8", 1, DType::u8},
                                       {"BOOL", 1},
                                       {"I8", 1},
                                       {"I16", 2},
                                       {"U16", 2},
                                       {"U32", 4},
                                       {"I64", 8},
                                       {"U64", 8},
                                       {"F64", 8}};

struct Entry {
  const StoredType* type = nullptr;
  std::vector<int64_t> shape;
  int64_t begin = 0;  // in the data that follows the header
  int64_t end = 0;
};
using Entries = std::map<std::string, Entry>;

// Empty if a dimension is negative or the product overflows.
std::optional<int64_t> byte_count(const std::vector<int64_t>& shape, int64_t width) {
  int64_t bytes = width;
  for (const int64_t dimension : shape) {
    if (dimension < 0 || __builtin_mul_overflow(bytes, dimension, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::string_view header_of(std::span<const std::byte> file, const std::string& name) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("version https://git-lfs")) {
    throw InputError("{}: this is a Git LFS pointer, not the file itself; run `git lfs pull`", name);
  }
  if (text.size() <= kLengthBytes || text[kLengthBytes] != '{') {
    throw InputError("{}: not a safetensors file: no JSON header starts at byte 8", name);
  }
  uint64_t length = 0;
  std::memcpy(&length, text.data(), sizeof length);
  if (length > kMaxHeaderBytes) {
    throw InputError("{}: a header of {} bytes is over the limit of {}", name, length, kMaxHeaderBytes);
  }
  if (length > text.size() - kLengthBytes) {
    throw InputError("{}: truncated: the header has {} bytes and the file only {}", name, length,
                     text.size());
  }
  return text.substr(kLengthBytes, length);
}

std::vector<int64_t> read_counts(const Json& tensor, const char* key, const std::string& place) {
  std::vector<int64_t> counts;
  for (const Json& value : json_member(tensor, key, Json::value_t::array, place)) {
    if (!is_count(value))
      throw InputError("{}: \"{}\" must hold whole numbers from 0 to 2^63 - 1", place, key);
    counts.push_back(value.get<int64_t>());
  }
  return counts;
}

Entry read_entry(const Json& tensor, const std::string& place) {
  const auto type_name = json_member(tensor, "dtype", Json::value_t::string, place).get<std::string>();
  const StoredType* type = std::find_if(std::begin(kStoredTypes), std::end(kStoredTypes),
                                        [&](const StoredType& known) { return known.name == type_name; });
  if (type == std::end(kStoredTypes)) throw InputError("{}: the type {} is not supported", place, type_name);

  std::vector<int64_t> shape = read_counts(tensor, "shape", place);
  const std::vector<int64_t> offsets = read_counts(tensor, "data_offsets", place);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    throw InputError("{}: \"data_offsets\" must be a start and an end, in that order", place);
  }
  if (byte_count(shape, type->width) != offsets[1] - offsets[0]) {
    throw InputError("{}: {} [{}] does not match its {} bytes", place, type_name, fmt::join(shape, ", "),
                     offsets[1] - offsets[0]);
  }
  return {type, std::move(shape), offsets[0], offsets[1]};
}

void check_metadata(const Json& metadata, const std::string& name) {
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (metadata.is_null() ||
      (metadata.is_object() && std::all_of(metadata.begin(), metadata.end(), is_string)))
    return;
  throw InputError("{}: {} must map strings to strings", name, kMetadataKey);
}

// The tensors must cover the data exactly.
void check_coverage(const Entries& entries, int64_t data_bytes, const std::string& name) {
  std::multimap<std::pair<int64_t, int64_t>, std::string_view> spans;
  for (const auto& [tensor, entry] : entries) spans.emplace(std::pair(entry.begin, entry.end), tensor);
  int64_t covered = 0;
  for (const auto& [span, tensor] : spans) {
    if (span.first != covered) {
      throw InputError("{}: tensor {} starts at offset {}, and so {} the data before it, which ends at {}",
                       name, tensor, span.first, span.first < covered ? "overlaps" : "leaves a gap after",
                       covered);
    }
    if (span.second > data_bytes) {
      throw InputError("{}: truncated: tensor {} ends at offset {} and the data at {}", name, tensor,
                       span.second, data_bytes);
    }
    covered = span.second;
  }
  if (covered != data_bytes)
    throw InputError("{}: {} bytes follow the last tensor", name, data_bytes - covered);
}

std::string_view stored_name_of(DType dtype) {
  for (const StoredType& type : kStoredTypes) {
    if (type.dtype == dtype) return type.name;
  }
  throw Error("safetensors has no name for {}", name_of(dtype));
}

}  // namespace

struct SafetensorsFile::Contents {
  std::string name;
  std::optional<MappedFile> mapping;
  std::span<const std::byte> data;
  Entries entries;

  explicit Contents(MappedFile file) : Contents(file.bytes(), file.path()) { mapping = std::move(file); }

  Contents(std::span<const std::byte> file, std::string file_name) : name(std::move(file_name)) {
    const std::string_view header = header_of(file, name);
    data = file.subspan(kLengthBytes + header.size());
    const Json tensors = parse_json_object(header, name);
    for (const auto& [key, value] : tensors.get_ref<const Json::object_t&>()) {
      if (key == kMetadataKey) {
        check_metadata(value, name);
      } else {
        entries.emplace(key, read_entry(value, fmt::format("{}: tensor {}", name, key)));
      }
    }
    check_coverage(entries, std::ssize(data), name);
  }
};

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path)
    : contents_(std::make_shared<Contents>(MappedFile(path))) {}

SafetensorsFile::SafetensorsFile(std::span<const std::byte> bytes, std::string name)
    : contents_(std::make_shared<Contents>(bytes, std::move(name))) {}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(contents_->entries.size());
  for (const auto& [name, entry] : contents_->entries) names.push_back(name);
  return names;
}

bool SafetensorsFile::contains(const std::string& name) const { return contents_->entries.contains(name); }

NamedTensor SafetensorsFile::tensor(const std::string& name) const {
  const auto found = contents_->entries.find(name);
  if (found == contents_->entries.end()) throw InputError("{}: tensor {} is missing", contents_->name, name);
  const Entry& entry = found->second;
  const std::optional<DType> dtype = entry.type->dtype;
  if (!dtype) {
    throw InputError("{}: tensor {} has type {}, which Quaver does not compute with", contents_->name, name,
                     entry.type->name);
  }
  return {name, *dtype, entry.shape, contents_->data.subspan(entry.begin, entry.end - entry.begin)};
}

void SafetensorsFile::release_pages() const {
  if (contents_->mapping) contents_->mapping->release_pages();
}

std::string safetensors_header(std::vector<NamedTensor>& tensors) {
  std::ranges::sort(tensors, {}, [](const NamedTensor& tensor) {
    return std::pair(-size_of(tensor.dtype), std::string_view(tensor.name));
  });
  // Older releases of transformers refuse a file without this metadata.
  std::string json = fmt::format(R"({{"{}":{{"format":"pt"}})", kMetadataKey);
  size_t offset = 0;
  for (const NamedTensor& tensor : tensors) {
    const size_t end = offset + byte_count(tensor.shape, size_of(tensor.dtype)).value();
    json +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", json_quote(tensor.name),
                    stored_name_of(tensor.dtype), fmt::join(tensor.shape, ","), offset, end);
    offset = end;
  }
  json += '}';
  const int64_t length = round_up(std::ssize(json), kLengthBytes);
  json.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + json;
}

SafetensorsLayout lay_out_safetensors(const std::vector<NamedTensor>& tensors) {
  std::set<std::string_view> names = {kMetadataKey};
  for (const NamedTensor& tensor : tensors) {
    if (!names.insert(tensor.name).second) throw Error("the tensor name {} is used twice", tensor.name);
    if (byte_count(tensor.shape, size_of(tensor.dtype)) != std::ssize(tensor.bytes)) {
      throw Error("tensor {}: {} [{}] does not match its {} bytes", tensor.name, name_of(tensor.dtype),
                  fmt::join(tensor.shape, ", "), tensor.bytes.size());
    }
  }
  std::vector<NamedTensor> in_order = tensors;
  SafetensorsLayout layout{safetensors_header(in_order)};
  for (const NamedTensor& tensor : in_order) layout.data.push_back(tensor.bytes);
  return layout;
}

std::string safetensors_bytes(const std::vector<NamedTensor>& tensors) {
  SafetensorsLayout layout = lay_out_safetensors(tensors);
  for (const std::span<const std::byte> bytes : layout.data)
    layout.header.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return std::move(layout.header);
}

void write_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  const SafetensorsLayout layout = lay_out_safetensors(tensors);
  AtomicFile file(path);
  file.write(layout.header);
  for (const std::span<const std::byte> piece : layout.data) file.write(piece);
  file.commit();
}

}  // namespace quaver
