// A checkpoint in format 1, with delayed FP8 scales and level O2; one in format 2, by two groups of two
// ranks; and one in format 3, of LoRA on the first. They are never written anew: every later Quaver must go
// on reading them.
#include <gmock/gmock.h>

#include "engine/config/config_file.h"
#include "engine/config/saved_model.h"
#include "engine/training/placement.h"
#include "engine/training/snapshot.h"
#include "engine/training/trainer.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;

Checkpoint fixture(const std::string& format) {
  return open_checkpoint(source_path("tests/training/fixtures/" + format + "/step-10"));
}

// One process takes the last three steps, and ends at the loss of the unbroken run.
void expect_recorded_loss(const Checkpoint& checkpoint, double tolerance) {
  const TempFolder folder;
  fs::create_directory(folder.path() / "checkpoints");
  fs::copy(checkpoint.folder, folder.path() / "checkpoints/step-10");
  const CapturedLog log;
  const TrainingResult result =
      train(config_of(checkpoint, {"run.dir=" + folder.path().string(),
                                   "data.cache=" + (folder.path() / "cache").string(), "parallel.tensor=1"}));
  EXPECT_THAT(log.text(), testing::HasSubstr("Resuming from"));
  EXPECT_EQ(result.step, 13);
  const std::string recorded = read_file(checkpoint.folder.parent_path() / "loss_at_step_13.txt");
  EXPECT_NEAR(result.loss.value_or(0), std::stod(recorded), tolerance);
}

TEST(CheckpointFormat1, EveryTensorIsLoadedAsItWasSaved) {
  const Checkpoint checkpoint = fixture("format_1");
  const Config config = config_of(checkpoint);
  const auto [learner, plan] = place_learner(config, {.sequence = config.data.sequence}, Purpose::train);
  resume_from(*learner, checkpoint);
  const Snapshot loaded = take_snapshot(*learner, config, *load_tokenizer(config),
                                        learner->device().host_buffer(plan.checkpoint_bytes));
  EXPECT_EQ(loaded.step, 10);
  for (const std::string name : {"model.safetensors", "optimizer.safetensors", "scales.safetensors"}) {
    const SafetensorsFile file(checkpoint.file(name));
    std::vector<std::string> same;
    for (const NamedTensor& tensor : loaded.tensor_files.at(name)) {
      if (file.contains(tensor.name) && std::ranges::equal(tensor.bytes, file.tensor(tensor.name).bytes))
        same.push_back(tensor.name);
    }
    EXPECT_THAT(same, testing::AllOf(testing::Not(testing::IsEmpty()),
                                     testing::UnorderedElementsAreArray(file.names())));
  }
}

TEST(CheckpointFormat1, ResumesToItsRecordedLoss) {
  // Another BLAS may sum in another order, and so tip a few roundings.
  expect_recorded_loss(fixture("format_1"), 0.005);
}

TEST(CheckpointFormat2, ResumesToItsRecordedLoss) { expect_recorded_loss(fixture("format_2"), 2e-5); }

// Its config's relative model.from leads nowhere from the copy that is resumed.
TEST(CheckpointFormat3, ResumesToItsRecordedLossWithoutItsSource) {
  expect_recorded_loss(fixture("format_3"), 2e-5);
}

TEST(CheckpointFormat3, ItsFrozenWeightsAreRestoredFromItsSource) {
  const TempFolder folder;
  fs::copy(source_path("tests/training/fixtures"), folder.path(), fs::copy_options::recursive);
  const fs::path copy = folder.path() / "format_3/step-10";
  fs::remove(copy / "frozen.safetensors");
  const CapturedLog log;
  open_model(copy);
  EXPECT_TRUE(read_file(copy / "frozen.safetensors") ==
              read_file(fixture("format_3").file("frozen.safetensors")));
}

}  // namespace
}  // namespace quaver::test
