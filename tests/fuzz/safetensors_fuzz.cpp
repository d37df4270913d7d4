#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "engine/storage/safetensors.h"

namespace quaver {
namespace {

// Whatever opens must be readable to its last byte, and survive being written again.
void check(std::span<const std::byte> bytes) {
  std::vector<NamedTensor> tensors;
  try {
    const SafetensorsFile file(bytes, "input");
    for (const std::string& name : file.names()) tensors.push_back(file.tensor(name));
  } catch (const InputError&) {
    return;
  }
  const SafetensorsLayout layout = lay_out_safetensors(tensors);
  const auto header = std::as_bytes(std::span(layout.header));
  std::vector<std::byte> copy(header.begin(), header.end());
  for (const auto piece : layout.data) copy.insert(copy.end(), piece.begin(), piece.end());
  const SafetensorsFile again(copy, "copy");
  for (const NamedTensor& tensor : tensors) {
    const NamedTensor read = again.tensor(tensor.name);
    if (read.shape != tensor.shape || !std::ranges::equal(read.bytes, tensor.bytes)) std::abort();
  }
}

}  // namespace
}  // namespace quaver

// The input is tried as a file, and then with its first line taken as the header, so that a mutation need
// not keep the length in step.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quaver::check(std::as_bytes(std::span(data, size)));
  const uint64_t length = std::find(data, data + size, '\n') - data;
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  file.append(data, data + size);
  file.erase(sizeof length + length, 1);
  const std::vector<char> exact(file.begin(), file.end());
  quaver::check(std::as_bytes(std::span(exact)));
  return 0;
}
