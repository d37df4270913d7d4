#include <cstdlib>

#include "core/error.h"
#include "engine/io/json_tree.h"
#include "engine/io/text.h"

// What is accepted is valid UTF-8, and decoding it again changes nothing.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string text;
  try {
    text = ' ' + quaver::decode_text({reinterpret_cast<const char*>(data), size}, "input");
  } catch (const quaver::InputError&) {
    return 0;
  }
  if (!quaver::is_valid_utf8(text) || quaver::decode_text(text, "copy") != text) std::abort();
  return 0;
}
