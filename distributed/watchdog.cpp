#include "distributed/watchdog.h"

#include <chrono>
#include <cstdlib>

#include "core/log.h"

namespace quaver {
namespace {

[[noreturn]] void give_up(const std::string& reason) {
  log::write(log::Level::error, reason + ". The same command resumes from the last checkpoint");
  std::_Exit(1);
}

}  // namespace

Watchdog::Watchdog() : thread_([this] { watch(); }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  ending_.notify_one();
  thread_.join();
}

Watchdog::Wait Watchdog::begin(Wait wait, bool is_new) {
  const std::lock_guard lock(mutex_);
  if (is_new) last_begun_ = wait.awaited;
  waited_s_ = 0;
  return std::exchange(wait_, wait);
}

void Watchdog::during(std::string_view awaited, double limit_s, const std::function<void()>& work) {
  const Wait outer = begin({awaited, limit_s}, true);
  try {
    work();
  } catch (...) {
    begin(outer, false);
    throw;
  }
  begin(outer, false);
}

void Watchdog::set_probe(const void* owner, Probe probe) {
  const std::lock_guard lock(mutex_);
  probes_.erase(owner);
  if (probe) probes_.emplace(owner, std::move(probe));
}

void Watchdog::set_roll_call(std::shared_ptr<RollCall> roll_call) {
  const std::lock_guard lock(mutex_);
  roll_call_ = std::move(roll_call);
}

// Counting ticks instead of reading a clock spares a job that is suspended as a whole and then resumed.
void Watchdog::watch() {
  constexpr std::chrono::duration<double> kTick(0.1);
  std::unique_lock lock(mutex_);
  while (!ending_.wait_for(lock, kTick, [this] { return ended_; })) {
    // Early enough for the others to hear of it, though they may have begun to wait sooner.
    if (roll_call_) roll_call_->answer(last_begun_, !wait_.awaited.empty() && waited_s_ > wait_.limit_s / 4);
    if (wait_.awaited.empty()) continue;
    for (const auto& [owner, probe] : probes_) {
      if (const std::optional<std::string> fault = probe())
        give_up(fmt::format("{}, while waiting for {}", *fault, wait_.awaited));
    }
    waited_s_ += kTick.count();
    if (waited_s_ > wait_.limit_s) {
      if (roll_call_) roll_call_->give_up();
      give_up(fmt::format(
          "waited {:g} s for {}: {}", wait_.limit_s, wait_.awaited,
          roll_call_ ? roll_call_->missing() : "another rank is dead, frozen, or slower than run.timeout_s"));
    }
  }
}

}  // namespace quaver
