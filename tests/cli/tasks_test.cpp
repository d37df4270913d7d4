#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "tests/cli/ranks.h"

namespace quaver::test {
namespace {

// Records whose labels, tags and preferred answers follow from their letters, and a model to start from.
class Tasks : public Ranks {
 protected:
  Tasks() {
    std::string texts, words, pairs;
    for (int index = 0; index < 40; ++index) {
      const std::string low(1 + index % 7, 'a');
      const std::string high(1 + index % 5, 'z');
      // Sorted by label, as many data sets are.
      texts += Json{{"text", index < 20 ? low : high}, {"label", index < 20 ? "low" : "high"}}.dump() + '\n';
      words += (index % 2 == 0 ? Json{{"tokens", {"a", "z"}}, {"tags", {"O", "B-Z"}}}
                               : Json{{"tokens", {"z", "a", "a"}}, {"tags", {"B-Z", "O", "O"}}})
                   .dump() +
               '\n';
      pairs += Json{{"prompt", fmt::format("{}?", index)}, {"chosen", low}, {"rejected", high}}.dump() + '\n';
    }
    folder.write("classify.jsonl", texts);
    folder.write("tag.jsonl", words);
    folder.write("preference.jsonl", pairs);
  }

  static Words task(const std::string& name, const std::string& family) {
    return {"model.task=" + name, "model.family=" + family,       "data.train=" + name + ".jsonl",
            "data.sequence=12",   "data.validation_fraction=0.2", "optimizer.lr=3e-3"};
  }
  Json scores_of(const std::string& run, const Words& settings) const {
    return result_of(command("eval", settings + Words{"run.dir=" + run}));
  }
  Words prompting(const std::string& model, const std::string& lines) const {
    folder.write("prompts.jsonl", lines);
    return {quaver_path(), "generate", model, "--prompts", "prompts.jsonl"};
  }
  std::vector<Json> replies(const std::string& model, const std::string& lines) const {
    const Outcome outcome = execute(prompting(model, lines));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::istringstream text(outcome.out);
    std::vector<Json> objects;
    for (std::string line; std::getline(text, line);) objects.push_back(parse_json_object(line, "a reply"));
    return objects;
  }
  std::vector<double> training_losses(const std::string& run) const {
    std::vector<double> losses;
    for (const Json& line : metrics(run)) {
      if (line.contains("loss")) losses.push_back(line["loss"].get<double>());
    }
    return losses;
  }
};

TEST_F(Tasks, AClassifierLearnsInFp8AndNamesItsLabels) {
  for (const std::string family : {"bert", "llama"}) {
    const Words settings =
        task("classify", family) + Words{"train.steps=30", "train.batch=8", "train.eval_every=0"};
    train(family, settings);
    const Json scores = scores_of(family, settings);
    EXPECT_EQ(scores["tokens"], 8);
    EXPECT_EQ(scores["accuracy"], 1);
    EXPECT_EQ(scores["f1"], 1);
    const std::vector<Json> labels = replies(family, "{\"text\": \"zzz\"}\n{\"prompt\": \"aa\"}\n");
    ASSERT_EQ(labels.size(), 2);
    EXPECT_EQ(labels[0]["label"], "high");
    EXPECT_EQ(labels[1]["label"], "low");
  }
  expect_failure(execute(prompting("bert", "{\"text\": \"a\"}\n{\"sentence\": \"a\"}\n")), 2,
                 {"prompts.jsonl:2", "\"sentence\""});
}

TEST_F(Tasks, ATaggerLeavesWordsPastItsSequenceUntagged) {
  train("run",
        task("tag", "modernbert") + Words{"model.init_std=0.2", "train.steps=40", "train.eval_every=0"});
  const std::vector<Json> tags = replies("run", R"({"tokens": ["z", "a", "a"]})"
                                                "\n"
                                                R"({"text": "aaaaaaaaaaa z"})");
  ASSERT_EQ(tags.size(), 2);
  EXPECT_EQ(tags[0]["labels"], Json({"B-Z", "O", "O"}));
  EXPECT_TRUE(tags[1]["labels"][1].is_null());
}

TEST_F(Tasks, PlanShowsLabelsByNameAndBothSidesOfAPair) {
  const auto shown = [&](const std::string& name, const std::string& family, const std::string& lines) {
    folder.write(name + ".jsonl", lines);
    const Words settings = task(name, family) + Words{"data.validation_fraction=0"};
    return result_of(command("plan", settings) + Words{"--show", "1"})["samples"][0]["text"];
  };
  EXPECT_EQ(shown("tag", "bert", R"({"tokens": ["ab", "c"], "tags": ["X", "O"]})"), "[CLS] «X»ab «O»c[SEP]");
  EXPECT_EQ(shown("preference", "gpt", R"({"chosen": "Q: né", "rejected": "Q: nè"})"),
            "chosen: Q: n«é\n»\nrejected: Q: n«è\n»");
}

TEST_F(Tasks, OtherLabelsStartANewHeadOnlyWhenAskedTo) {
  train("first", task("classify", "distilbert") + Words{"train.steps=1"});
  folder.write("other.jsonl", "{\"text\": \"a\", \"label\": \"x\"}\n{\"text\": \"b\", \"label\": \"y\"}\n");
  const Words settings = {"model.from=first", "data.train=other.jsonl", "data.sequence=12", "train.steps=1"};
  expect_failure(execute(training("run", settings)), 2,
                 {"other.jsonl:1", "\"x\"", "\"high\", \"low\"", "model.labels"});
  EXPECT_THAT(execute(training("run", settings + Words{"model.labels=[]"})).err,
              testing::HasSubstr("New for the 2 labels: head.classifier\n"));
  EXPECT_THAT(execute(training("tags", settings + task("tag", "distilbert"))).err,
              testing::HasSubstr("2 labels: \"B-Z\", \"O\""));
}

TEST_F(Tasks, BadRecordsAndModelsAreRefusedByName) {
  const auto expect_refused = [&](const std::string& name, const std::string& line, const Words& phrases) {
    folder.write("bad.jsonl", read_file(at(name + ".jsonl")) + line);
    const Words settings = task(name, name == "tag" ? "bert" : "gpt") + Words{"data.train=bad.jsonl"};
    expect_failure(execute(training("run", settings)), 2, phrases + Words{"bad.jsonl:41"});
  };
  expect_refused("classify", R"({"text": "a", "label": 0.5})", {"regression"});
  expect_refused("classify", R"({"text": "a", "label": [0, 1]})", {"several labels"});
  expect_refused("classify", R"({"sentence": "a", "label": "low"})", {"text: sentence"});
  expect_refused("tag", R"({"tokens": ["a", "z"], "tags": ["O"]})", {"1 tags for 2 words"});
  expect_refused("preference", R"({"prompt": "a", "chosen": "b"})", {"rejected"});
  expect_failure(execute(training("run", task("tag", "llama"))), 2, {"model.task", "encoder"});
  expect_failure(execute(training("run", task("preference", "bert"))), 2, {"model.task", "decoder"});
  expect_failure(execute(training("run", task("classify", "t5"))), 2, {"model.task", "two stacks"});
}

TEST_F(Tasks, PreferencesStartAtLnTwoAndResumeWithoutTheirSource) {
  train("base", {"train.steps=2"});
  const Words settings = task("preference", "gpt") + in_fp32() +
                         Words{"model.from=base/checkpoints/step-2", "data.sequence=32", "model.dropout=0",
                               "model.attention_dropout=0"};
  train("whole", settings);
  EXPECT_NEAR(training_losses("whole").front(), std::log(2), 1e-5);
  train("halves", settings + Words{"train.stop_at=3"});
  std::filesystem::remove_all(at("base"));
  result_of({quaver_path(), "train", "halves/config.yaml", "--json", "--set", "train.stop_at=null"});
  expect_same_run("halves", "whole", 20);
  const Words data = {"data.train=preference.jsonl", "data.validation_fraction=0.2", "model.task=preference"};
  EXPECT_EQ(scores_of("whole", data)["accuracy"], 1);
  folder.write("new.jsonl", R"({"prompt": "new", "chosen": "a", "rejected": "z"})");
  expect_failure(execute(command("eval", data + Words{"run.dir=whole", "data.validation=new.jsonl"})), 2,
                 {"need the model that it started with"});
}

TEST_F(Tasks, DoNotDependOnRanksOrPadding) {
  for (const Words& own :
       {task("classify", "modernbert") + Words{"model.mean_pooling=true"}, task("preference", "qwen3")}) {
    SCOPED_TRACE(own.front());
    const Words settings =
        own + in_fp32() + Words{"train.steps=3", "train.eval_every=3", "model.attention_dropout=0"};
    train("one", settings);
    train("padded", settings + Words{"train.keep_padding=true"});
    train_on(4, "four", settings + Words{"parallel.tensor=2", "parallel.zero=3"});
    expect_close_runs("padded", "one", 1e-4);
    expect_close_runs("four", "one", 1e-4);
    for (const char* run : {"one", "padded", "four"}) std::filesystem::remove_all(at(run));
  }
}

}  // namespace
}  // namespace quaver::test
