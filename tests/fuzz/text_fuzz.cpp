#include <cstdlib>

#include "core/error.h"
#include "engine/io/text.h"

namespace {

std::string text_or_error(std::string_view bytes, size_t piece) {
  quaver::TextDecoder decoder("input");
  std::string text;
  try {
    for (size_t first = 0; first < bytes.size(); first += piece)
      decoder.feed(bytes.substr(first, piece), false, text);
    decoder.feed("", true, text);
  } catch (const quaver::InputError& error) {
    return error.what();
  }
  return text;
}

}  // namespace

// The result does not depend on how the bytes arrive, and is clean text itself.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const std::string text = text_or_error(bytes, size);
  if (text_or_error(bytes, 1) != text || quaver::decode_text(' ' + text, "copy") != ' ' + text) std::abort();
  return 0;
}
