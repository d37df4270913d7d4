#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "distributed/roll_call.h"

namespace quaver {

// Ends the process with status 1 when a wait for other ranks lasts too long. A blocked collective cannot
// be cancelled, so this takes a thread of its own.
class Watchdog {
 public:
  // Returns a fault that no call would report, if there is one. It runs on the watchdog's thread.
  using Probe = std::function<std::optional<std::string>()>;

  Watchdog();
  ~Watchdog();

  // Calls may nest. The end of an inner one is progress, and restarts the outer one's clock.
  void during(std::string_view awaited, double limit_s, const std::function<void()>& work);
  // Each owner has one, which an empty probe removes.
  void set_probe(const void* owner, Probe probe);
  // From now on, a wait that times out names the ranks that are missing.
  void set_roll_call(std::shared_ptr<RollCall> roll_call);

 private:
  struct Wait {
    std::string_view awaited;  // empty if nothing is
    double limit_s = 0;
  };

  Wait begin(Wait wait, bool is_new);
  void watch();

  std::mutex mutex_;
  std::condition_variable ending_;
  bool ended_ = false;
  Wait wait_;
  std::string last_begun_;
  double waited_s_ = 0;
  std::map<const void*, Probe> probes_;
  std::shared_ptr<RollCall> roll_call_;
  std::thread thread_;
};

}  // namespace quaver
