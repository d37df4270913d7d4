#include <cstdlib>

#include "core/error.h"
#include "engine/data/document_encoder.h"
#include "engine/data/token_view.h"

// A line that is accepted becomes ids of the vocabulary, in any chat format.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace quaver;
  static const auto tokenizer = load_tokenizer("bytes", ByteSpecials::spans);
  const DataConfig settings{.special_tokens = static_cast<SpecialTokenUse>(size % 3),
                            .chat_format = static_cast<ChatFormat>(size % 5)};
  data::EncodedDocuments documents;
  try {
    data::RecordFields fields({reinterpret_cast<const char*>(bytes), size}, settings.fields, documents.notes);
    data::DocumentEncoder(*tokenizer, settings, size % 2 == 0 ? Task::next_token : Task::hidden_spans)
        .add_record(data::read_record(fields, size % 7 == 0), documents);
  } catch (const InputError&) {
    if (!documents.tokens.empty()) std::abort();
  }
  for (const uint32_t token : documents.tokens) {
    if ((token & ~data::kPromptBit) >= tokenizer->vocab_size()) std::abort();
  }
  return 0;
}
