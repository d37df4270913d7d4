#pragma once

#include <array>
#include <csignal>

namespace quaver {

// While it lives, SIGINT, SIGTERM and SIGUSR1 ask for an orderly stop instead of ending the process.
// A second SIGINT ends it at once.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  // The name of the signal that came, or null.
  static const char* received();

 private:
  std::array<struct sigaction, 3> previous_{};
};

}  // namespace quaver
