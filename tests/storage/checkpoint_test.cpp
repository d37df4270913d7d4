#include "engine/storage/checkpoint.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <set>

#include "engine/io/file.h"
#include "engine/storage/manifest.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Snapshot snapshot_of(int64_t step, const std::string& note = "note") {
  const auto weights = std::make_shared<std::vector<float>>(1000, static_cast<float>(step));
  return {.step = step,
          .tensor_files = {{"model.safetensors",
                            {{"w", DType::f32, {1000}, std::as_bytes(std::span(*weights))}}}},
          .plain_files = {{"config.yaml", note}},
          .memory = weights};
}

// Makes the kernel refuse to grow any file of this process past a size.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &previous_);
    const rlimit limit{bytes, previous_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &previous_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit previous_{};
};

class Checkpoints : public testing::Test {
 protected:
  void save(const std::vector<int64_t>& steps, int64_t keep, const std::string& note = "note") const {
    CheckpointWriter writer(folder.path(), keep);
    for (const int64_t step : steps) writer.save(snapshot_of(step, note));
    writer.wait();
  }

  std::set<std::string> entries() const {
    std::set<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder.path()))
      names.insert(entry.path().filename());
    return names;
  }

  Checkpoint newest() const { return newest_checkpoint(folder.path()).value_or(Checkpoint{.step = -1}); }

  void edit(const fs::path& name, const std::string& from, const std::string& to) const {
    std::string text = read_file(folder.path() / name);
    folder.write(name, text.replace(text.rfind(from), from.size(), to));
  }

  TempFolder folder;
  CapturedLog log;
};

TEST_F(Checkpoints, HoldWhatWasSavedAndReleaseItsMemory) {
  EXPECT_FALSE(newest_checkpoint(folder.path() / "absent"));
  CheckpointWriter writer(folder.path(), 2);
  Snapshot snapshot = snapshot_of(7);
  const std::weak_ptr memory = snapshot.memory;
  writer.save(std::move(snapshot));
  writer.wait();
  EXPECT_TRUE(writer.idle());
  EXPECT_TRUE(memory.expired());

  const Checkpoint checkpoint = newest();
  EXPECT_EQ(checkpoint.step, 7);
  EXPECT_TRUE(is_checkpoint(checkpoint.folder));
  EXPECT_EQ(read_file(checkpoint.file("config.yaml")), "note");
  const SafetensorsFile model(checkpoint.file("model.safetensors"));
  EXPECT_EQ(reinterpret_cast<const float*>(model.tensor("w").bytes.data())[999], 7.0F);
  EXPECT_THAT(input_error_of([&] { checkpoint.file("other"); }), HasSubstr("has no other"));
}

// The checksum is what `printf note | xxhsum -H3` prints.
TEST_F(Checkpoints, HaveAManifestOfVersionOne) {
  CheckpointWriter(folder.path(), 1).save({.step = 3, .plain_files = {{"config.yaml", "note"}}});
  EXPECT_EQ(read_file(folder.path() / "step-3/manifest.json"), R"({
  "format": "quaver-checkpoint",
  "version": 1,
  "step": 3,
  "files": {
    "config.yaml": {"bytes": 4, "xxh3": "f80321ef4d6a048e"}
  }
}
)");
}

TEST_F(Checkpoints, OnlyTheNewestAreKeptAndOtherFoldersAreLeftAlone) {
  folder.write("step-2-best/notes", "mine");
  save({8, 9, 10, 11}, 3);
  EXPECT_THAT(entries(), ElementsAre("step-10", "step-11", "step-2-best", "step-9"));
  save({12, 13}, 0);
  EXPECT_EQ(entries().size(), 6);
  EXPECT_EQ(newest().step, 13);
}

TEST_F(Checkpoints, EachKindOfDamageIsNamedAndSkipped) {
  save({1, 2, 3, 4, 5, 6, 7}, 0);
  fs::resize_file(folder.path() / "step-7/model.safetensors", 100);
  edit("step-6/config.yaml", "note", "nose");
  fs::remove(folder.path() / "step-5/config.yaml");
  fs::resize_file(folder.path() / "step-4/manifest.json", 50);
  fs::remove(folder.path() / "step-3/manifest.json");
  edit("step-2/manifest.json", "\"step\": 2", "\"step\": 9");
  EXPECT_EQ(newest().step, 1);
  EXPECT_THAT(
      log.text(),
      AllOf(HasSubstr("step-7/model.safetensors is damaged: it has 100 bytes"),
            HasSubstr("step-6/config.yaml is damaged: its checksum"),
            HasSubstr("step-5/config.yaml: No such file"), HasSubstr("step-4/manifest.json: not valid JSON"),
            HasSubstr("step-3/manifest.json: No such file"), HasSubstr("that of step 9")));

  edit("step-1/model.safetensors", "?", "!");
  EXPECT_THAT(input_error_of([&] { newest(); }), HasSubstr("no checkpoint in"));
}

TEST_F(Checkpoints, DamagedOnesAreReplacedAndNeverDisplaceIntactOnes) {
  save({10, 20, 30}, 0);
  edit("step-20/config.yaml", "note", "nose");
  edit("step-30/config.yaml", "note", "nose");
  save({25}, 2);
  EXPECT_THAT(entries(), ElementsAre("step-10", "step-25", "step-30"));
  save({30}, 2, "again");
  EXPECT_THAT(entries(), ElementsAre("step-25", "step-30"));
  EXPECT_EQ(read_file(newest().file("config.yaml")), "again");
}

TEST_F(Checkpoints, EveryStageOfAKilledSaveLeavesOneToResumeFrom) {
  save({1}, 1);
  folder.write(".writing/stray", "half a save");
  folder.write(".removing/model.safetensors", "half a removal");
  fs::rename(folder.path() / "step-1", folder.path() / "step-1.replaced");
  EXPECT_EQ(newest().step, 1);
  save({2}, 1);
  EXPECT_THAT(entries(), ElementsAre("step-2"));
  EXPECT_FALSE(fs::exists(folder.path() / "step-2/stray"));
  EXPECT_EQ(log.text(), "");
}

TEST_F(Checkpoints, AFailedWriteKeepsTheOldOneAndGivesTheBytesNeeded) {
  save({1}, 1);
  const uintmax_t bytes =
      fs::file_size(newest().file("model.safetensors")) + fs::file_size(newest().file("config.yaml"));
  {
    const FileSizeLimit limit(2000);
    std::string message;
    try {
      save({2}, 1);
    } catch (const DiskFullError& error) {
      message = error.what();
    }
    EXPECT_THAT(message,
                HasSubstr(fmt::format("{}/step-2: it needs {} bytes", folder.path().string(), bytes)));
  }
  EXPECT_THAT(entries(), ElementsAre("step-1"));
  EXPECT_EQ(newest().step, 1);
}

TEST_F(Checkpoints, RoomIsCheckedBeforehand) {
  const int64_t free = free_disk_bytes(folder.path());
  CheckpointWriter writer(folder.path(), 1);
  EXPECT_THAT([&] { writer.check_room(free * 2, 1); },
              ThrowsMessage<DiskFullError>(HasSubstr(std::to_string(free * 2))));
  writer.check_room(free / 3 * 2, 1);
  writer.check_room(free / 3, 100);
  EXPECT_EQ(log.text(), "");
  writer.check_room(free / 3 * 2, 2);
  EXPECT_THAT(log.text(), HasSubstr("room for 2 more checkpoints"));
}

TEST_F(Checkpoints, ALaterFormatIsRefusedAndNotSkipped) {
  save({1, 2}, 0);
  edit("step-2/manifest.json", "\"version\": 1", "\"version\": 4");
  EXPECT_THAT(input_error_of([&] { newest(); }),
              HasSubstr("format version 4, and this Quaver reads up to version 3"));
}

TEST_F(Checkpoints, FileNamesCannotLeaveTheFolder) {
  for (const char* name : {"../config.yaml", "/etc/hostname", "a/b", "..", "", "manifest.json"}) {
    const std::string text = format_manifest({1, {{name, 4, 0}}});
    EXPECT_THAT(input_error_of([&] { parse_manifest(text, "manifest"); }),
                HasSubstr("not the name of a file inside"));
    CheckpointWriter writer(folder.path(), 1);
    writer.save({.step = 1, .plain_files = {{name, "note"}}});
    EXPECT_THAT([&] { writer.wait(); }, ThrowsMessage<Error>(HasSubstr("cannot hold a file named")));
  }
}

TEST_F(Checkpoints, NoFlippedBitInAManifestGivesAnotherCheckpoint) {
  save({1, 2}, 0);
  const std::string intact = read_file(folder.path() / "step-2/manifest.json");
  for (size_t index = 0; index < intact.size(); ++index) {
    std::string flipped = intact;
    flipped[index] = static_cast<char>(flipped[index] ^ 1);
    folder.write("step-2/manifest.json", flipped);
    EXPECT_EQ(newest().step, 1) << flipped;
  }
}

}  // namespace
}  // namespace quaver::test
