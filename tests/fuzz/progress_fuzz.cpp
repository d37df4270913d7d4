#include <cstdlib>

#include "core/error.h"
#include "engine/storage/progress.h"

// A progress.json that is accepted survives being written again.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string text;
  try {
    text =
        quaver::format_progress(quaver::parse_progress({reinterpret_cast<const char*>(data), size}, "input"));
  } catch (const quaver::InputError&) {
    return 0;
  }
  const quaver::Progress copy = quaver::parse_progress(text, "copy");
  if (quaver::parse_progress(quaver::format_progress(copy), "copy").val_loss != copy.val_loss) std::abort();
  return 0;
}
