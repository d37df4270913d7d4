#include <cmath>
#include <iterator>
#include <sstream>

#include "engine/storage/safetensors.h"
#include "tests/cli/workspace.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;

using Commands = Workspace;

Words keys_of(const Json& object) {
  Words keys;
  for (auto member = object.begin(); member != object.end(); ++member) keys.push_back(member.key());
  return keys;
}

TEST_F(Commands, HelpAndVersionSucceed) {
  const Outcome help = execute({quaver_path(), "--help"});
  EXPECT_EQ(help.status, 0);
  for (const char* name : {"train", "plan", "bench", "eval", "generate", "report"}) {
    EXPECT_THAT(help.out, HasSubstr(name));
    EXPECT_EQ(execute({quaver_path(), name, "--help"}).status, 0);
  }
  EXPECT_THAT(execute({quaver_path(), "--version"}).out, MatchesRegex("quaver [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST_F(Commands, BadInputEndsWithStatusTwoAndCreatesNoRun) {
  const Words quaver = {quaver_path()};
  expect_failure(execute(quaver), 2, {"train"});
  expect_failure(execute(quaver + Words{"trian"}), 2, {"trian is not a subcommand", "train, plan"});
  expect_failure(execute(quaver + Words{"generate", ".", "--prompt", "a", "--temperature", "nan"}), 2,
                 {"--temperature: expected a number from 0 up, found nan"});
  expect_failure(execute(quaver + Words{"export", "tiny.yaml", "--out", "a"}), 2, {"is a file"});
  expect_failure(execute(quaver + Words{"train", "absent.yaml"}), 2, {"absent.yaml"});
  expect_failure(execute(training("run") + Words{"--fast"}), 2, {"--fast"});
  expect_failure(execute(training("run", {"optimizer.learnig_rate=1"})), 2, {"learnig_rate", "optimizer.lr"});
  expect_failure(execute(training("run", {"data.train=absent.txt"})), 2, {"absent.txt"});
  expect_failure(execute(command("eval", {}) + Words{"--model", "absent"}), 2, {"absent"});
  expect_failure(execute(quaver + Words{"generate", ".", "--prompt", "a"}), 2, {"neither a checkpoint"});
  expect_failure(execute(quaver + Words{"report", "."}), 2, {"not a run folder"});
  EXPECT_FALSE(fs::exists(at("run")));
  expect_failure(execute(training("run", {"run.device=cuda"})), 2, {"run.device is cuda"});
}

TEST_F(Commands, TrainingFillsTheRunFolder) {
  const std::string run = "runs/café 1";
  const Json result = train(run);
  EXPECT_THAT(keys_of(result),
              ElementsAre("finished", "loss", "run", "skipped_steps", "start_up_s", "step", "val_loss"));
  EXPECT_GT(result["start_up_s"].get<double>(), 0);
  EXPECT_TRUE(result["finished"].get<bool>());
  EXPECT_THAT(entries(run), ElementsAre(".lock", "best", "checkpoints", "config.yaml", "metrics.jsonl",
                                        "report.html", "scales.jsonl", "tensorboard"));
  EXPECT_THAT(entries(run + "/checkpoints"), ElementsAre("step-15", "step-20"));

  std::vector<float> losses;
  std::vector<int64_t> evaluated;
  for (const Json& line : metrics(run)) {
    if (line.contains("val_loss")) {
      EXPECT_THAT(keys_of(line), ElementsAre("step", "val_loss"));
      evaluated.push_back(line["step"].get<int64_t>());
    } else {
      EXPECT_THAT(keys_of(line), ElementsAre("elapsed_s", "epoch", "grad_norm", "loss", "lr", "skipped",
                                             "step", "tokens", "tokens_per_s"));
      losses.push_back(line["loss"].get<float>());
    }
    EXPECT_EQ(line["step"].get<size_t>(), losses.size());
  }
  EXPECT_THAT(evaluated, ElementsAre(5, 10, 15, 20));
  ASSERT_EQ(losses.size(), 20);
  EXPECT_NEAR(losses.front(), std::log(256.0), 0.1);
  EXPECT_LT(losses.back(), 3.5);
  EXPECT_EQ(result["loss"].get<float>(), losses.back());
}

TEST_F(Commands, TheResolvedConfigRepeatsTheRun) {
  train("run", {"run.seed=7", "train.steps=5"});
  result_of({quaver_path(), "train", "run/config.yaml", "--json", "--set", "run.dir=again"});
  expect_same_run("run", "again", 5);
}

TEST_F(Commands, EvalAndGenerateReadARunOrItsCheckpoint) {
  const auto val_loss = train("run")["val_loss"].get<double>();
  for (const char* model : {"run", "run/checkpoints/step-20"}) {
    const Json result = result_of(command("eval", {}) + Words{"--model", model});
    EXPECT_NEAR(result["val_loss"].get<double>(), val_loss, 1e-6);
    EXPECT_NEAR(result["perplexity"].get<double>(), std::exp(val_loss), 1e-3);
    // The last tenth of the corpus, in whole or padded samples.
    EXPECT_NEAR(result["tokens"].get<double>(), 200, 32);
  }

  const auto sample = [&](const char* temperature, const char* seed) {
    return execute({quaver_path(), "generate", "run", "--prompt", "the ", "--max-tokens", "40",
                    "--temperature", temperature, "--seed", seed});
  };
  const Outcome greedy = sample("0", "1");
  EXPECT_EQ(greedy.status, 0);
  EXPECT_GE(greedy.out.size(), 40);
  EXPECT_EQ(greedy.out, sample("0", "2").out);
  EXPECT_NE(sample("1", "1").out, sample("1", "2").out);
}

TEST_F(Commands, PlanCountsWhatTrainingSavesAndBenchRuns) {
  const Json plan = result_of(command("plan", {}));
  int64_t parts = 0;
  for (const Json& part : plan["parts"]) parts += part.get<int64_t>();
  EXPECT_EQ(plan["peak_bytes"].get<int64_t>(), parts);

  train("run", {"train.steps=1"});
  int64_t parameters = 0;
  int64_t bytes = 0;
  for (const std::string file_name : {"model", "optimizer", "scales"}) {
    const SafetensorsFile file(at("run/checkpoints/step-1") / (file_name + ".safetensors"));
    for (const std::string& name : file.names()) bytes += std::ssize(file.tensor(name).bytes);
    if (file_name == "model") parameters = bytes / 4;
  }
  EXPECT_EQ(plan["parameters"].get<int64_t>(), parameters);
  EXPECT_EQ(plan["checkpoint_bytes"].get<int64_t>(), bytes);

  const Json bench = result_of(command("bench", {}) + Words{"--steps", "2", "--profile"});
  EXPECT_EQ(bench["parameters"].get<int64_t>(), parameters);
  EXPECT_NEAR(bench["tokens_per_s"].get<double>() * bench["step_s"].get<double>(), 4 * 32, 1e-3);
  EXPECT_GT(bench["peak_bytes"].get<int64_t>(), 0);
  EXPECT_GT(bench["tflops"].get<double>(), 0);
  EXPECT_FALSE(bench["profile"].empty());
}

TEST_F(Commands, PlanListsTheSlowPathsOfAGpu) {
  const Json paths = result_of(command("plan", {"run.device=auto"}))["slow_paths"];
  const auto is_narrow_attention = [](const Json& path) {
    return path["op"].get<std::string>().starts_with("attention") && path["kernel"] == "cudnn_attention" &&
           path["because"].get<std::string>().starts_with("heads are 16 wide");
  };
  EXPECT_TRUE(std::any_of(paths.begin(), paths.end(), is_narrow_attention)) << paths.dump();
  EXPECT_THAT(execute({quaver_path(), "plan", "tiny.yaml", "--set", "run.device=auto"}).out,
              testing::HasSubstr("slow paths\n"));
  EXPECT_EQ(result_of(command("plan", {}))["slow_paths"], Json::array());
  EXPECT_EQ(result_of(command("bench", {}) + Words{"--steps", "1"})["slow_paths"], Json::array());
}

TEST_F(Commands, SmokePassesEveryCase) {
  const Outcome outcome = execute({quaver_path(), "smoke"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "924 passed, 0 failed\n");
}

TEST_F(Commands, ReportOverlaysRuns) {
  train("first", {"train.steps=2"});
  train("second", {"train.steps=2", "fp8.enabled=false"});
  EXPECT_EQ(execute({quaver_path(), "report", "first"}).out, "first/report.html\n");
  const Json result =
      result_of({quaver_path(), "report", "first", "second", "--out", "pages/both.html", "--json"});
  EXPECT_THAT(read_file(at(result["report"].get<std::string>())),
              AllOf(HasSubstr("\"name\":\"first\""), HasSubstr("\"name\":\"second\""),
                    HasSubstr("\"layer\":\"layers.1\"")));
}

TEST_F(Commands, AModelThatCannotFitIsRefusedBeforeStepOne) {
  const Words seven_billion = {"model.family=llama",  "model.layers=32", "model.hidden=4096",
                               "model.heads=32",      "model.ffn=11008", "model.vocab=32000",
                               "data.sequence=32768", "train.batch=64",  "train.micro_batch=64"};
  folder.write("corpus.txt", std::string(400000, 'a'));
  expect_failure(
      execute(training("run", seven_billion)), 2,
      {"not enough memory", "weights", "gradients", "optimizer", "activations", "train.micro_batch="});
  EXPECT_EQ(last_recorded_step("run"), 0);
}

TEST_F(Commands, TheSettingsOfferedForAShortageOfMemoryFit) {
  const Words large = {"run.device=auto",    "data.train=[]",  "model.hidden=2048",
                       "model.heads=16",     "model.ffn=8192", "model.layers=24",
                       "data.sequence=2048", "train.batch=64", "train.micro_batch=64"};
  const Outcome refused = execute(command("plan", large));
  EXPECT_FALSE(parse_json_object(refused.out, "plan")["fits"].get<bool>());
  const size_t advice = refused.err.find("--set");
  ASSERT_NE(advice, std::string::npos) << refused.err;
  std::istringstream words(refused.err.substr(advice));
  const Words offered(std::istream_iterator<std::string>(words), {});
  EXPECT_TRUE(result_of(command("plan", large) + offered)["fits"].get<bool>());
}

TEST_F(Commands, AStreakOfSkippedStepsEndsWithStatusOne) {
  train("run", {"train.stop_at=5"});
  expect_failure(execute(training("run", {"optimizer.lr=1e30", "train.max_skipped_in_a_row=3"})), 1,
                 {"3 steps in a row"});
  EXPECT_TRUE(metrics("run").back()["skipped"].get<bool>());
  train("run");
  train("clean");
  expect_same_run("run", "clean", 20);
}

}  // namespace
}  // namespace quaver::test
