#include <cstdlib>

#include "core/error.h"
#include "engine/data/document_encoder.h"
#include "engine/data/token_view.h"

// A line that is accepted becomes ids of the vocabulary, in any chat format.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto tokenizer = quaver::load_tokenizer("bytes", quaver::ByteSpecials::spans);
  quaver::data::Record record;
  try {
    record = quaver::data::parse_record({reinterpret_cast<const char*>(data), size});
  } catch (const quaver::InputError&) {
    return 0;
  }
  quaver::data::EncodedDocuments documents;
  quaver::data::DocumentEncoder(*tokenizer, static_cast<quaver::ChatFormat>(size % 5))
      .add_record(record, documents);
  for (const uint32_t token : documents.tokens) {
    if ((token & ~quaver::data::kPromptBit) >= tokenizer->vocab_size()) std::abort();
  }
  return 0;
}
