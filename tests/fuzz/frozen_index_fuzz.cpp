#include <cstdlib>

#include "core/error.h"
#include "engine/storage/frozen_files.h"

// An index that is accepted gives a header, and the same one after it is written again.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<quaver::NamedTensor> tensors;
  try {
    tensors = quaver::parse_frozen_index({reinterpret_cast<const char*>(data), size}, "input");
  } catch (const quaver::InputError&) {
    return 0;
  }
  std::vector<quaver::NamedTensor> copy = quaver::parse_frozen_index(format_frozen_index(tensors), "copy");
  if (safetensors_header(copy) != safetensors_header(tensors)) std::abort();
  return 0;
}
