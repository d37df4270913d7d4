#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <string_view>
#include <utility>

// Messages for people. All go to standard error, so standard output carries results alone.
namespace quaver::log {

enum class Level { info, warning, error };

void write(Level level, std::string_view message);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

// Shows the state of long work. On a terminal it redraws one line; elsewhere it prints a plain line
// every few seconds, or at once if `always`. It may be called as often as is convenient.
void progress(std::string_view line, bool always = false);

// Sends messages to `sink` instead of standard error for as long as it lives.
class Redirect {
 public:
  using Sink = std::function<void(Level, std::string_view)>;
  explicit Redirect(Sink sink);
  ~Redirect();
  Redirect(const Redirect&) = delete;
  Redirect& operator=(const Redirect&) = delete;

 private:
  Sink previous_;
};

}  // namespace quaver::log
