#include "tests/data/data_fixture.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Account : public DataTest {
 protected:
  // What opening the data and giving its account log.
  std::string account(const std::string& settings) {
    const std::size_t before = log.text().size();
    log_account(*open(settings), config(settings), 2.5);
    return log.text().substr(before);
  }
  std::string validation_text(const std::string& settings) {
    return text_of(without_gaps(all_validation(*open(settings)).targets));
  }
};

TEST_F(Account, HasFilesFieldsRecordsAndTokensAlsoFromTheCache) {
  fs::create_directories(folder.path() / "set");
  folder.write("set/meta.pkl", "12345");
  folder.write("set/a.jsonl", R"({"prompt": "123", "completion": "", "url": "x"}
{"prompt": "12", "completion": "abcdefgh"}
{"prompt": "123456789", "completion": "a"}
)");
  const std::string settings = "data: {train: set, sequence: 7, cache: cache, validation_fraction: 0.5}";
  for (const bool is_cached : {false, true}) {
    const std::string text = account(settings);
    EXPECT_EQ(text.find("cached in") == std::string::npos, is_cached);
    EXPECT_THAT(text, AllOf(HasSubstr("set: took 1 file (134 B); left 1 file (5 B): meta.pkl"),
                            HasSubstr(R"(fields used: "completion", "prompt"; ignored: "url")"),
                            HasSubstr("3 records, 12 tokens, 58% of them targets; 1 cut; 1 dropped"),
                            HasSubstr("1 samples to train on and 1 held out; 1000 steps make 2.5 epochs")));
  }
}

TEST_F(Account, RecordsInAFileOfTextAreWarnedOf) {
  for (const auto& [name, text] : {std::pair{"a.txt", "{\"text\": \"a\"}\n{\"text\": \"b\"}\n"},
                                   {"a.jsonl.part1", "\"cut\"}\n{\"text\": \"b\"}\n{\"text\": \"c"},
                                   {"a.dat", "[\n  {\n    \"text\": \"a\"}]"}}) {
    folder.write(name, text);
    EXPECT_THAT(account(fmt::format("data.validation: {}", name)),
                HasSubstr(fmt::format("{}: this looks like JSON records", name)));
  }
  folder.write("a.txt", "{\"a\": 1}\nis how JSON looks.\n");
  EXPECT_THAT(account("data.validation: a.txt"), Not(HasSubstr("JSON records")));
}

TEST_F(Account, BadRecordsCanBeSkippedAndAreCounted) {
  const std::string settings = "data.validation: a.jsonl, data.cache: cache";
  for (const char* bad :
       {R"({"text": "cu)", "{\"text\": \"caf\xE9\"}", "{\"text\": \"\xC3", R"({"text": 5})"}) {
    folder.write("a.jsonl", fmt::format("{{\"text\": \"_a\"}}\n{}\n{{\"text\": \"b\"}}\n", bad));
    EXPECT_THAT(error_of(settings), AllOf(HasSubstr("a.jsonl:2: "), HasSubstr("data.on_bad_record: skip")));
    EXPECT_EQ(validation_text(settings + ", data.on_bad_record: skip"), "a\nb\n");
    EXPECT_THAT(
        account(settings + ", data.on_bad_record: skip"),
        AllOf(HasSubstr("skipped 1 of 3 records"), HasSubstr("a.jsonl:2: "), HasSubstr("1 skipped as bad")));
  }
  folder.write("a.jsonl", "{}\n{}");
  EXPECT_THAT(error_of(settings + ", data.on_bad_record: skip"), HasSubstr("no record is left: 2 are bad"));
}

TEST_F(Account, AValidationFileIsLeftOutOfTrainingHoweverItIsNamed) {
  fs::create_directories(folder.path() / "set");
  folder.write("set/a.txt", "aaaaaaaa");
  fs::create_symlink(folder.write("set/b.txt", "bbbbbbbb"), folder.path() / "link.txt");
  for (const char* name : {"set/b.txt", "set/../set/b.*", "link.txt"}) {
    const std::string settings = fmt::format("data: {{train: set, validation: '{}', sequence: 2}}", name);
    EXPECT_THAT(account(settings), HasSubstr("b.txt: in data.validation, and so left out of training"));
    EXPECT_EQ(text_of(open(settings)->training(0, 10).targets), std::string(20, 'a'));
  }
  EXPECT_THAT(account("data: {train: link.txt, validation: set/b.txt, sequence: 2}"),
              HasSubstr("link.txt: in both data.train and data.validation"));
}

}  // namespace
}  // namespace quaver::test
