#include "tests/cli/workspace.h"

namespace quaver::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class Generate : public Workspace {
 protected:
  void learn(const std::string& family, const std::string& data, const Words& settings = {}) const {
    train("run", Words{"model.family=" + family, "data.train=" + data, "model.dropout=0",
                       "model.attention_dropout=0", "train.steps=150", "train.eval_every=0",
                       "train.checkpoint_every=0", "optimizer.lr=3e-3"} +
                     settings);
  }
  static Words greedy(const std::string& prompt, const char* most = "200") {
    return {quaver_path(), "generate", "run",  "--json",       "--temperature",
            "0",           "--prompt", prompt, "--max-tokens", most};
  }
  std::string text_of(const Words& words) const { return result_of(words)["text"].get<std::string>(); }
};

std::string repeated(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

TEST_F(Generate, ADecoderContinuesBeyondItsWindow) {
  folder.write("scale.txt", repeated("cdefgab", 300));
  learn("llama", "scale.txt");
  EXPECT_EQ(text_of(greedy("cde", "137")), repeated("cdefgab", 20));
  EXPECT_EQ(text_of(greedy(repeated("cdefgab", 10), "14")), repeated("cdefgab", 12));
  EXPECT_EQ(text_of(greedy("cde", "0")), "cde");
  expect_failure(execute(greedy("")), 2, {"the prompt is empty"});

  const auto from_file = [&](const std::string& lines) {
    folder.write("prompts.jsonl", lines);
    return execute({quaver_path(), "generate", "run", "--prompts", "prompts.jsonl", "--temperature", "0",
                    "--max-tokens", "2", "--batch", "2"});
  };
  EXPECT_EQ(from_file("{\"prompt\": \"cdefg\"}\n{\"text\": \"ab\"}\n{\"prompt\": \"efg\"}").out,
            R"({"text":"cdefgab","completion":"ab"}
{"text":"abcd","completion":"cd"}
{"text":"efgab","completion":"ab"}
)");
  expect_failure(from_file("{\"prompt\": \"c\"}\n{\"prompt\": \"\"}"), 2,
                 {"prompts.jsonl:2: the prompt is empty"});
  expect_failure(from_file("\n"), 2, {"no prompts"});
}

// With bytes, ChatML's end of a turn is ten tokens, and there is no end token to stop at.
TEST_F(Generate, AChatIsLaidOutAsInTrainingAndEndsWithTheTurn) {
  folder.write("chats.jsonl", repeated(R"({"messages": [{"role": "user", "content": "aaaaaa"}, )"
                                       R"({"role": "assistant", "content": "up"}]})"
                                       "\n",
                                       40));
  learn("llama", "chats.jsonl", {"data.chat_format=chatml", "data.sequence=72", "train.steps=80"});
  EXPECT_EQ(text_of(greedy("aaaaaa") + Words{"--chat"}), "up");
  const Outcome with_system = execute(greedy("aaaaaa", "1") + Words{"--system", "be brief"});
  EXPECT_THAT(with_system.err, HasSubstr("the last 72 of the prompt's 94 tokens"));
}

TEST_F(Generate, T5AnswersAndStops) {
  folder.write("pairs.jsonl", repeated(R"({"prompt": "aaa", "completion": "up"})"
                                       "\n"
                                       R"({"prompt": "zzzz", "completion": "down"})"
                                       "\n",
                                       40));
  learn("t5", "pairs.jsonl", {"data.target_sequence=8"});
  EXPECT_EQ(text_of(greedy("aaa")), "up");
  EXPECT_EQ(text_of(greedy("zzzz")), "down");
  const Outcome cut = execute(greedy(repeated("z", 100)));
  EXPECT_EQ(cut.status, 0);
  EXPECT_THAT(cut.err, HasSubstr("cut from 101 tokens"));
}

TEST_F(Generate, BertFillsMasksAlsoInALongText) {
  folder.write("runs.txt", repeated(repeated("a", 300) + repeated("z", 300), 5));
  learn("bert", "runs.txt");
  const std::string low = repeated("a", 30);
  const std::string high = repeated("z", 30);
  EXPECT_EQ(text_of(greedy(low + "[MASK]" + low + high + "[MASK]")), low + "a" + low + high + "z");
  EXPECT_THAT(text_of(greedy("aaaa[MASK]aaaa")), StartsWith("aaaaaaaaa"));
  expect_failure(execute(greedy("aaa")), 2, {"no [MASK]"});
  expect_failure(execute(greedy("a[MASK]") + Words{"--chat"}), 2, {"only a decoder"});
}

}  // namespace
}  // namespace quaver::test
