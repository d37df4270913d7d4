#include "engine/training/stop_signals.h"

#include <atomic>

namespace quaver {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGUSR1};

// Any thread may run the handler.
std::atomic<int> last_signal{0};

void note_signal(int number) { last_signal = number; }

}  // namespace

StopSignals::StopSignals() {
  last_signal = 0;
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    struct sigaction action {};
    action.sa_handler = note_signal;
    action.sa_flags = static_cast<int>(SA_RESTART | (kSignals[i] == SIGINT ? SA_RESETHAND : 0));
    sigaction(kSignals[i], &action, &previous_[i]);
  }
}

StopSignals::~StopSignals() {
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
}

const char* StopSignals::received() {
  switch (last_signal) {
    case SIGINT: return "SIGINT";
    case SIGTERM: return "SIGTERM";
    case SIGUSR1: return "SIGUSR1";
    default: return nullptr;
  }
}

}  // namespace quaver
