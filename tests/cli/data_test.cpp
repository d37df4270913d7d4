#include "tests/cli/workspace.h"

namespace quaver::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class DataCommands : public Workspace {
 protected:
  DataCommands() { folder.write("sums.jsonl", "{\"q\": \"2+2=\", \"a\": \"4\", \"id\": 7}\n{\"q\": \"cut"); }

  const Words sums = {"data.train=sums.jsonl", "data.fields={prompt: q, completion: a}",
                      "data.on_bad_record=skip", "train.steps=1"};
};

TEST_F(DataCommands, PlanShowsSamplesWithTheirTargets) {
  const Json samples = result_of(command("plan", sums) + Words{"--show", "2"})["samples"];
  ASSERT_EQ(samples.size(), 2);
  EXPECT_EQ(samples[0]["text"], "2+2=«4\n»");
  EXPECT_THAT(samples[0]["targets"].get<std::vector<int>>(), ElementsAre(-1, -1, -1, '4', '\n'));
  Words plain = command("plan", sums) + Words{"--show", "1"};
  std::erase(plain, "--json");
  EXPECT_THAT(execute(plain).out,
              HasSubstr("sample 1: 5 tokens, 2 targets, which are between « and »\n2+2=«4\n»"));
}

TEST_F(DataCommands, TrainingStartsWithAnAccountOfTheData) {
  const Outcome outcome = execute(training("run", sums));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr(R"(fields used: "a", "q"; ignored: "id")"),
                                 HasSubstr("1 records, 6 tokens, 33% of them targets; 1 skipped as bad"),
                                 HasSubstr("1 steps make 4 epochs")));
}

TEST_F(DataCommands, GenerationAndTheExportHaveTheTrainedTemplateWhenItsFileIsGone) {
  const std::string source = "{% for m in messages %}{{ strftime_now('%Y') }}{{ m.content }};{% endfor %}";
  folder.write("mine.jinja", source);
  folder.write("chat.jsonl",
               R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  train("run", {"data.train=chat.jsonl", "data.chat_format=mine.jinja", "train.steps=1"});
  EXPECT_THAT(read_file(at("run/config.yaml")), HasSubstr("chat_date: \"2"));
  std::filesystem::remove(at("mine.jinja"));
  const Outcome reply = execute(
      {quaver_path(), "generate", "run", "--chat", "--max-tokens", "1", "--prompt", std::string(40, 'a')});
  EXPECT_THAT(reply.err, HasSubstr("of the prompt's 45 tokens"));
  EXPECT_EQ(execute({quaver_path(), "export", "run", "--out", "out"}).status, 0);
  EXPECT_EQ(read_file(at("out/chat_template.jinja")), source);
  EXPECT_EQ(Json::parse(read_file(at("out/tokenizer_config.json")))["chat_template"], source);
}

TEST_F(DataCommands, TokenizeTakesTheKeysOfRecords) {
  Words words = command("tokenize", {sums[1], sums[2]}) + Words{"--tokenizer", "bytes", "--out", "a.tok"};
  std::ranges::replace(words, std::string("tiny.yaml"), "sums.jsonl");
  EXPECT_EQ(result_of(words)["tokens"], 6);
}

}  // namespace
}  // namespace quaver::test
