#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "engine/data/splits.h"
#include "tests/support/support.h"

// Whatever a data set's card says, it only chooses among the folder's data files.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace quaver;
  static const test::TempFolder folder;
  static const data::Paths files{folder.write("a.jsonl", ""), folder.write("train.jsonl", "")};
  const test::CapturedLog log;
  folder.write("README.md", {reinterpret_cast<const char*>(bytes), size});
  try {
    const data::Splits splits = data::find_splits(folder.path(), files, std::nullopt);
    if (!std::ranges::includes(files, splits.train) || !std::ranges::includes(files, splits.validation))
      std::abort();
  } catch (const InputError&) {
  }
  return 0;
}
