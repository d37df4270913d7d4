#include "engine/tokenizers/tokenizer.h"

#include "engine/tokenizers/byte_tokenizer.h"
#include "engine/tokenizers/file_tokenizer.h"

namespace quaver {

std::unique_ptr<Tokenizer> load_tokenizer(const std::string& name, ByteSpecials specials) {
  if (name == "bytes") return make_byte_tokenizer(specials);
  tokenizers::Source source = tokenizers::Source::read(name);
  if (source.is_json()) return tokenizers::make_json_tokenizer(std::move(source));
  return tokenizers::make_sentencepiece_tokenizer(std::move(source));
}

bool has_tokenizer(const std::string& folder) { return tokenizers::Source::find_in(folder).has_value(); }

}  // namespace quaver
