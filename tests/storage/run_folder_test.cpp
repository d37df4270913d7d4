#include "engine/storage/run_folder.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>

#include "tests/support/support.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

// Goes on from `resumed` to step 6, with an evaluation and a scale sample at every second step.
void run_from(const fs::path& path, int64_t resumed) {
  RunFolder run(path);
  run.begin("config", resumed);
  if (resumed > 0 && resumed % 2 == 0) run.record_evaluation(resumed, 2);
  for (int64_t step = resumed + 1; step <= 6; ++step) {
    run.record_step({.step = step, .loss = 1.0F / static_cast<float>(step)});
    if (step % 2 != 0) continue;
    run.record_scales(step, {{"head.input", 2, 0.5F}});
    run.record_evaluation(step, 2);
  }
  run.sync();
}

TEST(RunFolder, WritesTheDocumentedFiles) {
  const TempFolder folder;
  RunFolder run(folder.path() / "runs/démo 1");
  run.begin("run: {}\n", 0);
  run.record_step({1, 2.5F, 0.1F, 6e-4F, 1000, false, {{3'000'000'001, 0.25, 1.5F}}, 0.4F});
  run.record_step({2, NAN, INFINITY, 0, 1e10F, true});
  run.record_scales(2, {{"head.input", 2, 0.5F}});
  run.record_evaluation(2, 1.25F);
  run.write_report();
  EXPECT_EQ(read_file(run.path() / "config.yaml"), "run: {}\n");
  EXPECT_EQ(read_file(run.path() / "metrics.jsonl"),
            R"({"step":1,"loss":2.5,"grad_norm":0.1,"lr":0.0006,"tokens_per_s":1000,"skipped":false,)"
            R"("tokens":3000000001,"elapsed_s":0.250000,"epoch":1.5,"mfu":0.4}
{"step":2,"loss":null,"grad_norm":null,"lr":0,"tokens_per_s":10000000000,"skipped":true}
{"step":2,"val_loss":1.25}
)");
  EXPECT_EQ(read_file(run.path() / "scales.jsonl"),
            "{\"step\":2,\"tensors\":[{\"name\":\"head.input\",\"scale\":2,\"range_used\":0.5}]}\n");
  EXPECT_THAT(read_file(run.path() / "report.html"), HasSubstr("démo 1"));
  EXPECT_FALSE(fs::is_empty(run.path() / "tensorboard"));
}

TEST(RunFolder, AResumeGivesTheRecordsOfAnUndisturbedRunWhereverTheFileIsTorn) {
  const TempFolder folder;
  run_from(folder.path(), 0);
  const std::string metrics = read_file(folder.path() / "metrics.jsonl");
  const std::string scales = read_file(folder.path() / "scales.jsonl");
  for (int64_t resumed = 0; resumed <= 6; ++resumed) {
    // The line of the resumed step was synced, and any part of the rest may have been.
    const size_t synced =
        resumed == 0 ? 0 : metrics.find('\n', metrics.find("{\"step\":" + std::to_string(resumed)));
    for (size_t size = synced; size <= metrics.size(); size += 41) {
      folder.write("metrics.jsonl", metrics.substr(0, size));
      run_from(folder.path(), resumed);
      ASSERT_EQ(read_file(folder.path() / "metrics.jsonl"), metrics) << resumed << " " << size;
      ASSERT_EQ(read_file(folder.path() / "scales.jsonl"), scales);
    }
  }
}

TEST(RunFolder, BelongsToOneRunAtATime) {
  const TempFolder folder;
  {
    const RunFolder first(folder.path());
    EXPECT_THAT(input_error_of([&] { const RunFolder second(folder.path()); }),
                AllOf(HasSubstr("in use by another run"), HasSubstr("process " + std::to_string(getpid()))));
  }
  EXPECT_EQ(RunFolder(folder.path()).checkpoints(), folder.path() / "checkpoints");
}

TEST(RunFolder, NeverOverwritesTheUsersOwnFiles) {
  const TempFolder folder;
  const fs::path config = folder.write("config.yaml", "mine");
  EXPECT_THAT(input_error_of([&] { const RunFolder run(folder.path()); }),
              HasSubstr("overwrite its config.yaml"));
  EXPECT_THAT(input_error_of([&] { const RunFolder run(config); }), HasSubstr("Not a directory"));
}

}  // namespace
}  // namespace quaver::test
