#include "distributed/roll_call.h"

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace quaver::test {
namespace {

TEST(RollCalls, BlameSilentRanksBeforeSlowOnesAndNeverThoseThatGaveUp) {
  const TempFolder folder;
  RollCall own({folder.path(), "job", {"a", "a", "b", "b"}, 600}, 0);
  own.give_up();
  const auto now = std::filesystem::last_write_time(folder.path() / "job-0");
  const auto beat = [&](const char* file, const std::string& state, int seconds_ago) {
    std::filesystem::last_write_time(folder.write(file, state + "\nthe weights\n"),
                                     now - std::chrono::seconds(seconds_ago));
  };
  beat("job-1", "gave up", 500);
  beat("job-2", "working", 5);
  beat("old-3", "waiting", 0);
  EXPECT_THAT(own.missing(), testing::MatchesRegex("rank 3 is dead, .* Rank 3, on b, has no heartbeat"));
  beat("job-3", "waiting", 400);
  EXPECT_THAT(own.missing(),
              testing::MatchesRegex("rank 3 is dead, .* Rank 3, on b, was last heard of 40[01] s ago; its "
                                    "last collective was for the weights"));
  beat("job-3", "waiting", 5);
  EXPECT_THAT(own.missing(), testing::MatchesRegex("rank 2 is dead, .* Rank 2, on b, is alive; .*"));
  beat("job-2", "waiting", 5);
  EXPECT_THAT(own.missing(), testing::HasSubstr("All ranks are alive and waiting"));

  own.forget_other_jobs();
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "old-3"));
  EXPECT_TRUE(std::filesystem::exists(folder.path() / "job-3"));
}

}  // namespace
}  // namespace quaver::test
