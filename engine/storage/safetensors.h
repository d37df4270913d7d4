#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace quaver {

// A named tensor in host memory that someone else owns.
struct NamedTensor {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

// A memory-mapped safetensors file whose header has been checked.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);
  // Reads a file that is in memory already, and outlives this object. `name` is for messages.
  SafetensorsFile(std::span<const std::byte> bytes, std::string name);

  std::vector<std::string> names() const;  // sorted
  bool contains(const std::string& name) const;
  // Valid while this object lives. Throws InputError if it is missing, or of a type that DType lacks.
  // The bytes need not be aligned.
  NamedTensor tensor(const std::string& name) const;

  // Takes the tensors read so far out of resident memory. They stay valid.
  void release_pages() const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

// A safetensors file, ready to write: the header, then each piece of data in turn.
struct SafetensorsLayout {
  std::string header;
  std::vector<std::span<const std::byte>> data;
};

// Wider types come first, so that every tensor is aligned. The order of `tensors` does not matter.
SafetensorsLayout lay_out_safetensors(const std::vector<NamedTensor>& tensors);

// The header alone. It puts `tensors` in the order of their data, and does not look at their bytes.
std::string safetensors_header(std::vector<NamedTensor>& tensors);

// The whole file, for one that is small.
std::string safetensors_bytes(const std::vector<NamedTensor>& tensors);

// Writes the file atomically, and syncs it.
void write_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors);

}  // namespace quaver
