#include "engine/training/verification.h"

#include <gmock/gmock.h>

#include "tests/support/on_ranks.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

TEST(Verification, DealsEqualBytesToTheRanks) {
  const std::vector<Manifest::File> files = {{"a", 1}, {"b", 4}, {"c", 8}, {"d", 4}, {"e", 7}};
  EXPECT_THAT(deal_files(files, 3), testing::ElementsAre(1, 2, 0, 2, 1));
}

TEST(Verification, SkipsWhatAnotherRankVouchesFor) {
  const TempFolder folder;
  CheckpointWriter(folder.path(), 0).save({.step = 1, .plain_files = {{"a", "one"}, {"b", "two"}}});
  folder.write("step-1/a", "eno");
  const auto open_trusting = [&](const std::string& name) {
    open_checkpoint(folder.path() / "step-1", {}, [&](const auto&, const auto&) { return std::set{name}; });
  };
  EXPECT_NO_THROW(open_trusting("a"));
  EXPECT_THAT(input_error_of([&] { open_trusting("b"); }), testing::HasSubstr("step-1/a is damaged"));
}

// The three files of a checkpoint go to three ranks.
TEST(Verification, FindsTheDamageInAnyRanksFile) {
  on_ranks(3, [](const World& world) {
    const TempFolder folder;
    for (int step = 1; step <= 4; ++step)
      CheckpointWriter(folder.path(), 0)
          .save({.step = step, .plain_files = {{"a", "one"}, {"b", "two"}, {"c", "six"}}});
    for (const char* name : {"step-4/a", "step-3/b", "step-2/c"}) folder.write(name, "ten");
    const CapturedLog log;
    const std::optional<Checkpoint> found = find_checkpoint_together(world, folder.path(), {});
    if (!world.leads()) return;
    EXPECT_EQ(found.value_or(Checkpoint{}).step, 1);
    EXPECT_THAT(log.text(),
                testing::ContainsRegex("step-4/a is damaged.*step-3/b is damaged.*step-2/c is damaged"));
  });
}

}  // namespace
}  // namespace quaver::test
