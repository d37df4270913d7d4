#include <cstdlib>

#include "core/error.h"
#include "engine/config/mask_file.h"
#include "tests/support/support.h"

// A mask that is accepted is square.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const quaver::test::TempFolder folder;
  try {
    const auto path = folder.write("mask.txt", {reinterpret_cast<const char*>(data), size});
    if (quaver::config::read_mask_file(path, 2).size() != 4) std::abort();
  } catch (const quaver::InputError&) {
  }
  return 0;
}
