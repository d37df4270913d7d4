#include "engine/io/file.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "tests/support/support.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

int64_t count_entries(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

TEST(MappedFile, ShowsTheContentsAfterAMoveAndARelease) {
  const TempFolder folder;
  MappedFile first(folder.write("a file é", "contents"));
  const MappedFile second = std::move(first);
  second.release_pages();
  EXPECT_EQ(second.text(), "contents");
  EXPECT_EQ(MappedFile(folder.write("empty", "")).size(), 0);
}

TEST(MappedFile, NamesWhatItCannotRead) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  const auto error_of = [&](const char* name) {
    return input_error_of([&] { const MappedFile file(folder.path() / name); });
  };
  EXPECT_THAT(error_of("absent"), HasSubstr("absent: No such file"));
  EXPECT_THAT(error_of("."), HasSubstr("Is a directory"));
  EXPECT_THAT(error_of("pipe"), HasSubstr("pipe: not a regular file"));
}

TEST(ReadWholeFile, ReadsUpToTheLimitAndNoFurther) {
  const TempFolder folder;
  const std::string contents(200000, 'x');
  const fs::path path = folder.write("long", contents);
  EXPECT_EQ(read_whole_file(path, 200000), contents);
  EXPECT_THAT(input_error_of([&] { read_whole_file(path, 199999); }),
              AllOf(HasSubstr("long"), HasSubstr("limit")));
  EXPECT_THAT(input_error_of([&] { read_whole_file("/dev/zero", 1000); }), HasSubstr("limit"));
}

TEST(AtomicFile, ReplacesTheOldFileOnlyOnCommit) {
  const TempFolder folder;
  const fs::path path = folder.write("file", "old");
  AtomicFile(path).write("dropped");
  EXPECT_EQ(read_file(path), "old");

  AtomicFile file(path);
  file.write("new text");
  file.write_at(1, std::as_bytes(std::span("ow", 2)));
  EXPECT_EQ(read_file(path), "old");
  file.commit();
  EXPECT_EQ(read_file(path), "now text");
  EXPECT_EQ(count_entries(folder.path()), 1);
}

TEST(AtomicFile, OnlyAbandonedFilesAreRemoved) {
  const TempFolder folder;
  const fs::path kept = folder.write(".kept", "");
  const AtomicFile abandoned(folder.path() / "file");
  ASSERT_EQ(count_entries(folder.path()), 2);
  remove_abandoned_files(folder.path());
  EXPECT_EQ(count_entries(folder.path()), 1);
  EXPECT_TRUE(fs::exists(kept));
}

TEST(Writing, NamesThePathAndTheCause) {
  const TempFolder folder;
  EXPECT_THAT([&] { write_file_atomically(folder.path() / "absent/file", "text"); },
              ThrowsMessage<Error>(HasSubstr("absent/file: No such file")));
  EXPECT_THAT([] { OutputFile("/dev/full").write("text"); },
              ThrowsMessage<DiskFullError>(HasSubstr("/dev/full: No space")));
  EXPECT_THAT([&] { create_folder(folder.write("file", "") / "inside"); },
              ThrowsMessage<Error>(HasSubstr("file: Not a directory")));
}

TEST(Folders, AreCreatedWithTheirParents) {
  const TempFolder folder;
  EXPECT_GT(free_disk_bytes(folder.path() / "a/b"), 0);
  create_folder(folder.path() / "a/b/");
  EXPECT_TRUE(fs::is_directory(folder.path() / "a/b"));
}

}  // namespace
}  // namespace quaver::test
