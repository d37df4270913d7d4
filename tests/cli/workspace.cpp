#include "tests/cli/workspace.h"

#include <random>
#include <set>
#include <sstream>

#include "core/error.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;

// A live run may be in the middle of a line, or not have made the file yet.
std::string finished_lines(const fs::path& path) {
  const std::string text = fs::exists(path) ? read_file(path) : "";
  return text.substr(0, text.rfind('\n') + 1);
}

}  // namespace

Workspace::Workspace() {
  const Words words = {"the", "quick", "note", "rests", "on", "a", "stave", "and", "sings", "twice.\n"};
  std::mt19937 random(1);
  std::string corpus;
  while (corpus.size() < 2000) corpus += words[random() % words.size()] + " ";
  folder.write("corpus.txt", corpus);
  folder.write("tiny.yaml", R"(
run: {device: cpu}
model: {layers: 2, hidden: 32, heads: 2, ffn: 64, dropout: 0.1, attention_dropout: 0.1}
data: {train: corpus.txt, sequence: 32}
train: {steps: 20, batch: 4, micro_batch: 2, eval_every: 5, checkpoint_every: 5}
optimizer: {lr: 1e-2, warmup: 3}
fp8: {amax_history_len: 4}
)");
}

Words Workspace::command(const std::string& subcommand, const Words& settings) {
  Words words = {quaver_path(), subcommand, "tiny.yaml", "--json"};
  for (const std::string& setting : settings) words = words + Words{"--set", setting};
  return words;
}

Words Workspace::training(const std::string& run, const Words& settings) {
  return command("train", settings + Words{"run.dir=" + run});
}

Json Workspace::result_of(const Words& words) const {
  const Outcome outcome = execute(words);
  if (outcome.status != 0) throw Error("status {}:\n{}", outcome.status, outcome.err);
  return parse_json_object(outcome.out, "standard output");
}

std::vector<Json> Workspace::metrics(const std::string& run) const {
  std::istringstream text(finished_lines(at(run) / "metrics.jsonl"));
  std::vector<Json> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(parse_json_object(line, run));
  return lines;
}

std::vector<double> Workspace::figures(const std::string& run, const std::string& key) const {
  std::vector<double> values;
  for (const Json& line : metrics(run)) {
    if (line.contains(key)) values.push_back(line[key].get<double>());
  }
  return values;
}

int64_t Workspace::last_recorded_step(const std::string& run) const {
  const std::string text = finished_lines(at(run) / "metrics.jsonl");
  return text.empty() ? 0 : parse_json_object(text.substr(text.rfind('{')), run)["step"].get<int64_t>();
}

Words Workspace::entries(const fs::path& name) const {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(at(name)))
    names.insert(entry.path().filename());
  return {names.begin(), names.end()};
}

void Workspace::expect_same_run(const std::string& run, const std::string& other, int64_t step) const {
  const fs::path checkpoint = fmt::format("checkpoints/step-{}", step);
  ASSERT_THAT(entries(run / checkpoint),
              testing::IsSupersetOf({testing::StartsWith("model"), testing::StartsWith("optimizer")}));
  ASSERT_EQ(entries(run / checkpoint), entries(other / checkpoint));
  for (const std::string& name : entries(run / checkpoint)) {
    if (!name.ends_with(".safetensors")) continue;
    EXPECT_TRUE(read_file(at(run) / checkpoint / name) == read_file(at(other) / checkpoint / name))
        << name << " differs";
  }
  const auto lines_of = [&](const std::string& name) {
    std::string text;
    for (Json& line : metrics(name)) {
      for (const char* time : {"tokens_per_s", "elapsed_s", "mfu"}) line.erase(time);
      text += line.dump() + '\n';
    }
    return text;
  };
  EXPECT_EQ(last_recorded_step(run), step);
  EXPECT_EQ(lines_of(run), lines_of(other));
}

void expect_failure(const Outcome& outcome, int status, const Words& phrases) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  for (const std::string& phrase : phrases) EXPECT_THAT(outcome.err, testing::HasSubstr(phrase));
}

}  // namespace quaver::test
