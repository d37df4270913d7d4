#include "engine/training/stop_signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <string_view>
#include <utility>

namespace quaver::stop_signals {
namespace {

constexpr std::array<std::pair<int, const char*>, 4> kSignals = {
    {{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}, {SIGHUP, "SIGHUP"}}};

// Any thread may run the handler.
std::atomic<int> last_signal{0};
std::atomic<bool> deferred{false};
std::string early_result;
std::array<struct sigaction, kSignals.size()> previous_actions;

void put(int descriptor, std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(descriptor, text.data(), text.size());
}

void on_signal(int number) {
  last_signal = number;
  if (deferred) return;
  put(STDERR_FILENO, isatty(STDERR_FILENO) != 0 ? "\nReceived " : "Received ");
  put(STDERR_FILENO, received());
  put(STDERR_FILENO, " during start-up. Nothing was trained, and the same command starts again\n");
  put(STDOUT_FILENO, early_result);
  _exit(0);
}

}  // namespace

void catch_them(std::string result) {
  early_result = std::move(result);
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    const int number = kSignals[i].first;
    sigaction(number, nullptr, &previous_actions[i]);
    if (number == SIGHUP && previous_actions[i].sa_handler == SIG_IGN) continue;
    struct sigaction action {};
    action.sa_handler = on_signal;
    action.sa_flags = static_cast<int>(SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    sigaction(number, &action, nullptr);
  }
}

void defer() { deferred = true; }

const char* received() {
  for (const auto& [number, name] : kSignals) {
    if (number == last_signal) return name;
  }
  return nullptr;
}

void release() {
  for (std::size_t i = 0; i < kSignals.size(); ++i)
    sigaction(kSignals[i].first, &previous_actions[i], nullptr);
}

}  // namespace quaver::stop_signals
