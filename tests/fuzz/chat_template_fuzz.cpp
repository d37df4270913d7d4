#include <cstdlib>

#include "engine/data/chat_template.h"

// Any template is refused, or lays a chat out with its answers inside the text.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace quaver;
  using data::Message;
  static const auto tokenizer = load_tokenizer("bytes", ByteSpecials::spans);
  const data::Chat chat{{Message::of("user", "é?"), Message::of("assistant", "<think>x</think> a"),
                         Message::of("user", ""), Message::of("assistant", "b")}};
  try {
    data::Notes notes;
    const data::LaidOutText laid_out =
        data::ChatTemplate({reinterpret_cast<const char*>(bytes), size}, "template", 0, *tokenizer)
            .lay_out(chat, notes);
    for (const data::LaidOutText::Answer& answer : laid_out.answers) {
      if (answer.begin > answer.end || answer.end > laid_out.text.size()) std::abort();
    }
  } catch (const InputError&) {
  }
  return 0;
}
