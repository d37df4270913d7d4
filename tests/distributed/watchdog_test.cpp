#include "distributed/watchdog.h"

#include <gtest/gtest.h>
#include <unistd.h>

namespace quaver::test {
namespace {

// NCCL's asynchronous errors arrive through such a probe.
TEST(WatchdogDeathTest, AFaultThatTheProbeFindsEndsAWaitLongBeforeItsLimit) {
  const auto wait_forever = [] {
    Watchdog watchdog;
    watchdog.set_probe(&watchdog, [polls = 0]() mutable -> std::optional<std::string> {
      if (++polls < 2) return std::nullopt;
      return "the network failed";
    });
    watchdog.during("the gradients", 1e6, pause);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(wait_forever(), testing::ExitedWithCode(1),
              "the network failed, while waiting for the gradients");
}

}  // namespace
}  // namespace quaver::test
