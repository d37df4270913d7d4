#pragma once

#include <gmock/gmock.h>

#include "engine/io/json.h"
#include "tests/cli/process.h"

namespace quaver::test {

// A folder with a small corpus and tiny.yaml: a tiny FP8 GPT with dropout, whose 20 steps cross an epoch.
class Workspace : public testing::Test {
 protected:
  Workspace();

  std::filesystem::path at(const std::filesystem::path& name) const { return folder.path() / name; }

  // `quaver SUBCOMMAND tiny.yaml --json`, with a --set for each setting.
  static Words command(const std::string& subcommand, const Words& settings);
  static Words training(const std::string& run, const Words& settings = {});

  Outcome execute(const Words& words) const { return Process(words, folder.path()).wait(); }
  // The JSON object that a command prints. Throws with the log if the command fails.
  Json result_of(const Words& words) const;
  Json train(const std::string& run, const Words& settings = {}) const {
    return result_of(training(run, settings));
  }

  // The finished lines of metrics.jsonl.
  std::vector<Json> metrics(const std::string& run) const;
  // The values of `key` in the lines that have it.
  std::vector<double> figures(const std::string& run, const std::string& key) const;
  int64_t last_recorded_step(const std::string& run) const;
  Words entries(const std::filesystem::path& name) const;  // sorted

  // Every tensor file of that step's checkpoint, and every figure but the times, is the same bit for bit.
  void expect_same_run(const std::string& run, const std::string& other, int64_t step) const;

  TempFolder folder;
};

// So many steps that a run ends only when it is stopped.
constexpr const char* kEndless = "train.steps=1000000000";

// The command ends with this status, prints no result, and its log has each of the phrases.
void expect_failure(const Outcome& outcome, int status, const Words& phrases);

}  // namespace quaver::test
