#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "core/error.h"
#include "engine/storage/tensor_files.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

// A safetensors file with one tensor of bytes that are all 1. The line holds its name and its dimensions.
std::string file_of(const std::string& line) {
  constexpr uint64_t kMostBytes = 4096;
  std::istringstream words(line);
  std::string name;
  words >> name;
  std::string shape;
  uint64_t bytes = 1;
  for (uint64_t size = 0; words >> size; bytes = std::min(bytes * size, kMostBytes))
    shape += (shape.empty() ? "" : ",") + std::to_string(size);
  const std::string header =
      fmt::format(R"({{"{}":{{"dtype":"U8","shape":[{}],"data_offsets":[0,{}]}}}})", name, shape, bytes);
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(bytes, 1);
}

}  // namespace
}  // namespace quaver

// Each line of the input becomes one rank's file. Pieces that are accepted cover their tensor exactly.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quaver;
  constexpr int kMostRanks = 8;
  static const test::TempFolder folder;
  Checkpoint checkpoint{folder.path()};
  std::istringstream lines(std::string(data, data + size));
  std::string line;
  for (int rank = 0; rank < kMostRanks && std::getline(lines, line); ++rank)
    folder.write(checkpoint.files.emplace_back(file_of_rank("model.safetensors", rank)), file_of(line));
  try {
    const TensorFiles files(checkpoint, "model.safetensors");
    for (const std::string& name : files.names()) {
      const StoredTensor tensor = files.tensor(name);
      const std::vector<int64_t>& shape = tensor.shape;
      if (shape.size() > 2) continue;
      int64_t stored = 0;
      for (const StoredTensor::Piece& piece : tensor.pieces) stored += std::ssize(piece.bytes);
      const std::vector<std::byte> bytes =
          tensor.read({.rows = shape.empty() ? 1 : shape[0], .cols = shape.size() < 2 ? 1 : shape[1]});
      if (std::ssize(bytes) != stored || std::ranges::count(bytes, std::byte{1}) != stored) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
