#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "engine/tokenizers/file_tokenizer.h"

// The input is a tokenizer.json and, after a form feed, the settings that lie beside it. Its last bytes are
// also the text. Whatever loads must give ids inside its vocabulary, and decode them.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quaver;
  constexpr size_t kMostTextBytes = 60;
  const std::string input(data, data + size);
  const std::string text = "Un é\u0301 中12 \xFF\n" + input.substr(size - std::min(size, kMostTextBytes));
  const size_t end = input.find('\f');
  tokenizers::Source source{.path = "input", .files = {{"tokenizer.json", input.substr(0, end)}}};
  if (end != std::string::npos) {
    source.model_config = input.substr(end + 1);
    source.files.push_back(
        {size % 2 == 0 ? "tokenizer_config.json" : "special_tokens_map.json", source.model_config});
  }
  try {
    const auto tokenizer = tokenizers::make_json_tokenizer(std::move(source));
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
