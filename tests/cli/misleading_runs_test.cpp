// Ways in which a run could end well while its user believes something else.
#include <fmt/format.h>

#include <map>

#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class HonestRuns : public Ranks {
 protected:
  std::map<fs::path, std::string> contents_of(const std::string& run) const {
    std::map<fs::path, std::string> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(at(run)))
      files[entry.path()] = entry.is_regular_file() ? read_file(entry.path()) : "";
    return files;
  }

  std::string log_of(const Words& words) const {
    const Outcome outcome = execute(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.err;
  }

  void write_tokenizer(const std::string& name, int first, int second) const {
    folder.write(name,
                 fmt::format(R"({{"pre_tokenizer": {{"type": "Whitespace"}}, "model": {{"type": "WordPiece",
        "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        "vocab": {{"[UNK]": 0, "the": {}, "note": {}}}}}}})",
                             first, second));
  }

  int64_t best_step(const std::string& run) const {
    return result_of(command("eval", {}) + Words{"--model", run + "/best"})["step"].get<int64_t>();
  }
};

// A rate that wrecks the model and leaves it finite.
Words wrecking() { return {"optimizer.lr=2", "optimizer.schedule=constant"}; }

TEST_F(HonestRuns, AnotherTokenizerIsRefusedAndAMovedOneIsNot) {
  write_tokenizer("words.json", 1, 2);
  train("run", {"data.tokenizer=words.json", "train.stop_at=2"});
  write_tokenizer("words.json", 2, 1);
  expect_failure(
      execute(training("run", {"data.tokenizer=words.json"})), 2,
      {"data.tokenizer: was " + at("words.json").string(), at("run/checkpoints/step-2"), "files differ"});
  expect_failure(execute(training("run")), 2, {"data.tokenizer: was ", "now bytes"});
  write_tokenizer("moved/renamed.json", 1, 2);
  train("run", {"data.tokenizer=moved/renamed.json", "train.stop_at=3"});
  fs::remove_all(at("moved"));
  EXPECT_EQ(train("run", {"data.tokenizer=run/checkpoints/step-3", "train.stop_at=4"})["step"], 4);
}

TEST_F(HonestRuns, AResumeNamesChangedFilesAndKeys) {
  std::string corpus = read_file(at("corpus.txt"));
  folder.write("held.txt", corpus.substr(0, 100));
  train("run", {"data.validation=held.txt", "train.stop_at=1"});
  folder.write("moved.txt", corpus);
  const Words moved = {"data.validation=held.txt", "data.train=moved.txt"};
  EXPECT_THAT(log_of(training("run", moved + Words{"train.stop_at=2", "optimizer.clip=2"})),
              AllOf(HasSubstr("optimizer.clip: was 1, now 2"), HasSubstr("data.train: was "),
                    Not(HasSubstr("warning"))));
  corpus[1000] = '#';
  folder.write("moved.txt", corpus);
  EXPECT_THAT(log_of(training("run", moved + Words{"train.stop_at=3"})),
              AllOf(HasSubstr("warning: the data differs"),
                    HasSubstr(at("moved.txt").string() + " has changed"), Not(HasSubstr("held.txt has"))));
  EXPECT_THAT(log_of(training("run", {"data.train=moved.txt", "train.stop_at=4"})),
              HasSubstr("held.txt is no longer read"));
}

TEST_F(HonestRuns, AFinishedFolderIsUntouchedByAnotherExperiment) {
  train("run", {"train.steps=5"});
  const auto before = contents_of("run");
  folder.write("other.txt", std::string(500, 'x'));
  expect_failure(execute(training("run", {"train.steps=5", "optimizer.lr=0.5", "data.train=other.txt"})), 2,
                 {"nothing was trained", "optimizer.lr: was 0.01, now 0.5", "other.txt is new"});
  EXPECT_THAT(log_of(training("run", {"train.steps=5", "train.micro_batch=auto", "run.timeout_s=5"})),
              HasSubstr("Nothing was trained"));
  folder.write("corpus.txt", std::string(500, 'y'));
  expect_failure(execute(training("run", {"train.steps=5"})), 2,
                 {"nothing was trained", "corpus.txt has changed"});
  EXPECT_TRUE(contents_of("run") == before);
}

TEST_F(HonestRuns, ARunsOwnConfigMeansTheFolderThatItLiesIn) {
  train("a", {"train.steps=5"});
  const auto before = contents_of("a");
  fs::copy(at("a"), at("b"), fs::copy_options::recursive);  // which makes a folder of the link `best`
  folder.write("longer.yaml", "extends: b/config.yaml");
  int steps = 5;
  for (const char* config :
       {"b/config.yaml", "b/checkpoints/step-5/config.yaml", "longer.yaml", "b/best/config.yaml"}) {
    EXPECT_THAT(log_of({quaver_path(), "train", config, "--set", fmt::format("train.steps={}", ++steps)}),
                Not(HasSubstr("warning")));
    EXPECT_EQ(last_recorded_step("b"), steps) << config;
  }
  EXPECT_TRUE(fs::is_symlink(at("b/best")));
  EXPECT_TRUE(contents_of("a") == before);
}

TEST_F(HonestRuns, TheBestCheckpointOutlivesADivergence) {
  train("run", {"train.stop_at=10"});
  const std::string log = log_of(training("run", wrecking() + Words{"train.steps=30"}));
  EXPECT_THAT(
      log.substr(log.rfind('\n', log.size() - 2)),
      AllOf(HasSubstr("ended worse than it was"), HasSubstr("at step 10"), HasSubstr(at("run/best"))));
  EXPECT_THAT(entries("run/checkpoints"), ElementsAre("step-10", "step-25", "step-30"));
  fs::rename(at("run"), at("moved"));
  EXPECT_EQ(best_step("moved"), 10);
  result_of({quaver_path(), "export", "moved/best", "--out", "model", "--json"});
  result_of({quaver_path(), "generate", "moved/best", "--prompt", "a", "--max-tokens", "1", "--json"});
  train("tuned", {"model.from=moved/best", "train.steps=1"});

  train("moved", wrecking() + Words{"train.steps=31", "train.keep_best=false"});
  EXPECT_THAT(entries("moved/checkpoints"), ElementsAre("step-30", "step-31"));
  EXPECT_THAT(entries("moved"), Not(testing::Contains("best")));
}

TEST_F(HonestRuns, KeepBestTrueSavesTheLowestEvaluationOnSeveralRanksToo) {
  const Words settings = {"train.keep_best=true", "train.checkpoint_every=0", "train.keep=1",
                          "train.eval_every=2",   "optimizer.lr=1",           "optimizer.warmup=100",
                          "train.steps=16"};
  train_on(2, "run", settings);
  const std::vector<double> losses = figures("run", "val_loss");
  const int64_t lowest = 2 * (std::ranges::min_element(losses) - losses.begin() + 1);
  ASSERT_LT(lowest, 16);
  EXPECT_EQ(best_step("run"), lowest);
  EXPECT_EQ(entries("run/checkpoints").size(), 2);
}

TEST_F(HonestRuns, LossesOnOtherValidationDataAreNotCompared) {
  train("run", {"train.stop_at=5"});
  folder.write("harder.txt", std::string(100, '#'));
  EXPECT_THAT(log_of(training("run", {"data.validation=harder.txt", "train.stop_at=10"})),
              Not(HasSubstr("worse")));
  EXPECT_EQ(best_step("run"), 10);
}

TEST_F(HonestRuns, AUsersOwnFolderNamedBestIsKept) {
  folder.write("run/best/notes.txt", "mine");
  EXPECT_THAT(log_of(training("run", {"train.steps=1"})), HasSubstr("warning: cannot link"));
  EXPECT_EQ(read_file(at("run/best/notes.txt")), "mine");
}

}  // namespace
}  // namespace quaver::test
