#include "engine/tokenizers/tokenizer.h"

#include "core/error.h"
#include "engine/tokenizers/byte_tokenizer.h"

namespace quaver {

std::unique_ptr<Tokenizer> load_tokenizer(const std::string& name, ByteSpecials specials) {
  if (name == "bytes") return make_byte_tokenizer(specials);
  throw InputError("{}: unknown tokenizer", name);
}

}  // namespace quaver
