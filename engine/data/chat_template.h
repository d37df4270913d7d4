#pragma once

#include <ctime>
#include <exception>
#include <mutex>
#include <optional>
#include <string>

#include "engine/data/laid_out_text.h"
#include "engine/data/record.h"
#include "engine/tokenizers/jinja.h"

namespace quaver::data {

// Lays chats out with a Jinja template, and finds their answers. The template is first read when a chat needs
// it, so a faulty one does not stop a run on plain text. Several threads may use it at once.
class ChatTemplate {
 public:
  // `name` is what errors call it, and `date` is what it takes for today.
  ChatTemplate(std::string source, std::string name, std::time_t date, const Tokenizer& tokenizer);

  // These throw TemplateError, or InputError for a chat that the template refuses.
  LaidOutText lay_out(const Chat& chat, Notes& notes) const;
  // `chat` and the start of an answer.
  std::string prompt(const Chat& chat) const;
  // The text that closes an answer in the middle of a chat. It may be empty.
  const std::string& closing() const { return loaded().closing; }

  uint64_t fingerprint() const;

 private:
  struct Loaded {
    explicit Loaded(const ChatTemplate& owner);

    JinjaTemplate jinja;
    JsonTree tokens;
    std::string closing;
  };
  const Loaded& loaded() const;

  std::string source_, name_;
  std::time_t date_;
  const Tokenizer& tokenizer_;
  mutable std::mutex mutex_;
  mutable std::optional<Loaded> loaded_;
  mutable std::exception_ptr failure_;
};

}  // namespace quaver::data
