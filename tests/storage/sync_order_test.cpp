// No test can cut the power. This one watches the system calls on which surviving a cut rests.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "engine/storage/checkpoint.h"
#include "tests/support/support.h"

namespace {

namespace fs = std::filesystem;

std::mutex calls_mutex;
std::vector<std::string>* calls = nullptr;  // null unless a test is watching

void note(const std::string& call) {
  const std::lock_guard lock(calls_mutex);
  if (calls != nullptr) calls->push_back(call);
}

}  // namespace

// These two stand in front of the C library's, for the whole test program.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int fsync(int descriptor) {
  note("sync " + fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor)).filename().string());
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}

extern "C" int rename(const char* from, const char* to) noexcept {
  note("rename " + fs::path(from).filename().string() + " " + fs::path(to).filename().string());
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace quaver::test {
namespace {

TEST(SyncOrder, FilesComeBeforeTheNameAndTheNameBeforeTheOldCheckpointGoes) {
  const TempFolder folder;
  CheckpointWriter writer(folder.path() / "checkpoints", 1);
  const auto save = [&](int64_t step) {
    writer.save({.step = step, .tensor_files = {{"model.safetensors", {}}}, .plain_files = {{"note", "a"}}});
    writer.wait();
  };
  save(1);
  std::vector<std::string> seen;
  calls = &seen;
  EXPECT_NO_THROW(save(2));
  calls = nullptr;

  const auto in_order = [&](const std::vector<std::string>& wanted) {
    auto next = seen.begin();
    for (const std::string& call : wanted) next = std::find(next, seen.end(), call);
    return next != seen.end();
  };
  for (const std::string file : {"model.safetensors", "note", "manifest.json"}) {
    EXPECT_TRUE(in_order({"sync " + file, "sync .writing", "rename .writing step-2", "sync checkpoints",
                          "rename step-1 .removing"}))
        << file << " in " << testing::PrintToString(seen);
  }
}

}  // namespace
}  // namespace quaver::test
