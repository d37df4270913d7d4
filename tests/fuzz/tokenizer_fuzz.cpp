#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "engine/tokenizers/file_tokenizer.h"

// The input is a tokenizer.json, and its last bytes are also the text. Whatever loads must give ids inside
// its vocabulary, and decode them.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quaver;
  constexpr size_t kMostTextBytes = 60;
  const std::string input(data, data + size);
  const std::string text = "Un é\u0301 中12 \xFF\n" + input.substr(size - std::min(size, kMostTextBytes));
  try {
    const auto tokenizer =
        tokenizers::make_json_tokenizer({.path = "input", .files = {{"tokenizer.json", input}}});
    const std::vector<int32_t> ids = tokenizer->encode_with_template(text);
    if (std::ranges::any_of(ids, [&](int32_t id) { return id < 0 || id >= tokenizer->vocab_size(); }))
      std::abort();
    tokenizer->decode(ids);
    tokenizer->find_cut(text + text + text, 0);
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
