#pragma once

#include <cstdint>
#include <ctime>
#include <memory>
#include <span>
#include <string>

#include "core/error.h"
#include "engine/io/json_tree.h"

namespace quaver {

// The template cannot be read, or has passed a limit. Unlike a chat that it refuses, this ends the work.
class TemplateError : public InputError {
 public:
  using InputError::InputError;
};

// A chat template, run as `transformers` runs it. It is untrusted: it reaches nothing but its variables, and
// its size, depth, work and memory are limited. Several threads may render at once.
class JinjaTemplate {
 public:
  static constexpr std::size_t kMostBytes = 256 << 10;
  // What {% generation %} and {% endgeneration %} print. No UTF-8 has these bytes.
  static constexpr char kAnswerStart = '\xFD';
  static constexpr char kAnswerEnd = '\xFE';

  // `name` is what errors call it. `now` is the time, in UTC, that strftime_now prints.
  JinjaTemplate(const std::string& source, std::string name, std::time_t now);
  ~JinjaTemplate();

  bool marks_answers() const;

  // The members of `variables` are the template's, beside `messages` and `add_generation_prompt`. Throws
  // InputError if the template fails on these values or refuses them.
  std::string render(const JsonTree& variables, std::span<const JsonTree> messages,
                     bool add_generation_prompt) const;

 private:
  struct Program;
  std::unique_ptr<const Program> program_;
  std::string name_;
  std::time_t now_;
};

}  // namespace quaver
