#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/ansicolor_sink.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>

namespace quaver::log {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kRedrawPeriod = std::chrono::milliseconds(100);
constexpr auto kPlainLinePeriod = std::chrono::seconds(5);

struct Console {
  std::recursive_mutex mutex;
  spdlog::logger logger{"quaver", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_st>()};
  Redirect::Sink redirect;
  bool terminal = isatty(STDERR_FILENO) != 0;
  bool progress_shown = false;
  Clock::time_point last_progress = Clock::now();

  Console() { logger.set_pattern("%^%v%$"); }

  void clear_progress() {
    if (std::exchange(progress_shown, false)) std::fputs("\r\033[K", stderr);
  }
};

Console& console() {
  static Console instance;
  return instance;
}

// A log that nobody reads any more is no reason to end the work, so a failed write is not reported.
void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

// A line that wraps cannot be redrawn.
std::string_view fit_to_terminal(std::string_view line) {
  winsize size{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1;
  return known ? line.substr(0, size.ws_col - 1) : line;
}

}  // namespace

void write(Level level, std::string_view message) {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  if (out.redirect) return out.redirect(level, message);
  out.clear_progress();
  if (level == Level::info) {
    print(fmt::format("{}\n", message));
  } else if (level == Level::warning) {
    out.logger.warn("warning: {}", message);
  } else {
    out.logger.error("error: {}", message);
  }
}

void progress(std::string_view line, bool always) {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  const auto now = Clock::now();
  const bool redraw = out.terminal && !out.redirect;
  if (!always && now - out.last_progress < (redraw ? kRedrawPeriod : kPlainLinePeriod)) return;
  out.last_progress = now;
  if (!redraw || always) return write(Level::info, line);
  print(fmt::format("\r{}\033[K", fit_to_terminal(line)));
  out.progress_shown = true;
}

Redirect::Redirect(Sink sink) {
  const std::lock_guard lock(console().mutex);
  previous_ = std::exchange(console().redirect, std::move(sink));
}

Redirect::~Redirect() {
  const std::lock_guard lock(console().mutex);
  console().redirect = std::move(previous_);
}

}  // namespace quaver::log
