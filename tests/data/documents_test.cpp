#include "core/error.h"
#include "engine/data/record_file.h"
#include "tests/data/data_fixture.h"

namespace quaver::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Documents : public DataTest {
 protected:
  Batch read(const std::string& lines, const std::string& settings) {
    folder.write("a.jsonl", lines);
    return all_validation(*open("data.validation: a.jsonl, " + settings));
  }

  // The text of a conversation, with each run of targets in braces.
  std::string chat_as(const std::string& format) {
    const Batch batch =
        read(R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "U"},)"
             R"({"role": "assistant", "content": "A"}, {"from": "human", "value": "V"},)"
             R"({"role": "Assistant", "content": [{"type": "text", "text": "B"}]}]})",
             "data.sequence: 400, data.chat_format: " + format);
    std::string text(1, static_cast<char>(batch.tokens[0]));
    bool in_answer = false;
    for (std::size_t i = 0; batch.tokens[i] != 0; ++i) {
      if ((batch.targets[i] != kNoTarget) != in_answer)
        text += std::exchange(in_answer, !in_answer) ? '}' : '{';
      const int32_t next = in_answer ? batch.targets[i] : batch.tokens[i + 1];
      if (next != 0) text += static_cast<char>(next);
    }
    return in_answer ? text + '}' : text;
  }
};

TEST_F(Documents, JsonLinesAsPeopleSaveThem) {
  const std::string clean = "{\"text\": \"é1\"}\n{\"text\": \"two\"}\n";
  const Ids expected = read(clean, "data.sequence: 7").targets;
  EXPECT_EQ(text_of(expected),
            "\xA9"
            "1\ntwo\n");
  EXPECT_EQ(read("\xEF\xBB\xBF{\"Text\": \"\\u00e91\", \"source\": \"web\"}\r\n \r\n{\"text\": \"\"}\r\n"
                 "\xEF\xBB\xBF{\"id\": [1], \"text\": \"two\"}",
                 "data.sequence: 7")
                .targets,
            expected);
}

TEST_F(Documents, ABadLineIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"text": "cut)", "3: not valid JSON: parse error at column 14"},
      {R"([{"text": "a"}])", "one whole object a line"},
      {"```json", "no comments or Markdown code fences"},
      {"# more to come", "no comments or Markdown code fences"},
      {R"({"text": 5})", "\"text\" must be a string, found number"},
      {R"({"text": null})", "found \"text\" (null)"},
      {R"({"text": "a", "text": "b"})", "appears twice"},
      {R"({"prompt": "a", "completon": "b"})", "found \"completon\", \"prompt\""},
      {R"({"prompt": "a", "completion": "b"})", "a prompt follows plain text"},
      {R"({"messages": []})", "\"messages\" is empty"},
      {R"({"messages": [{"role": "bot", "content": "a"}]})", "the role \"bot\""},
      {R"({"messages": [{"role": "user"}]})", "\"content\" is missing"},
      {"{\"a\": " + std::string(1000, '['), "nested deeper than the limit"},
  };
  for (const auto& [line, cause] : cases) {
    folder.write("a.jsonl", "{\"text\": \"fine\"}\n\n" + line);
    EXPECT_THAT(error_of("data.train: a.jsonl"), testing::AllOf(HasSubstr("a.jsonl:3: "), HasSubstr(cause)));
  }
  folder.write("a.jsonl", "\n\n");
  EXPECT_THAT(error_of("data.train: a.jsonl"), HasSubstr("a.jsonl: the file is empty"));
}

TEST_F(Documents, ALineHasALimit) {
  folder.write("a.jsonl", "\n" + std::string(data::kMostLineBytes + 1, 'x'));
  EXPECT_THAT(error_of("data.train: a.jsonl"),
              HasSubstr("a.jsonl:2: the line is longer than the limit of 64.00 MiB"));
}

TEST_F(Documents, OnlyAnswersAreTargets) {
  const Batch batch = read(R"({"prompt": "2+2=", "completion": "4"}
{"instruction": "a", "input": "b", "output": "c"})",
                           "data.sequence: 8");
  EXPECT_EQ(text_of(batch.targets),
            "___4\n___"
            "_____c\n_");
  EXPECT_EQ(text_of(batch.tokens).substr(8, 7), "a\n\nb\n\nc");
}

TEST_F(Documents, ChatFormatsPutTheLossOnAnswers) {
  EXPECT_EQ(chat_as("auto"), "system:\nS\nuser:\nU\nassistant:\n{A\n}user:\nV\nassistant:\n{B\n}");
  EXPECT_EQ(
      chat_as("chatml"),
      "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n{A<|im_end|>}\n"
      "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n{B<|im_end|>}");
  EXPECT_EQ(chat_as("llama2"), "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST]{A \n}[INST] V [/INST]{B \n}");
  EXPECT_THAT(
      chat_as("llama3"),
      HasSubstr("\n\nU<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n{A<|eot_id|>}<|start"));
}

TEST_F(Documents, ExamplesWithNoAnswerLeftAreCounted) {
  const std::string lines = R"({"prompt": "12345", "completion": "x"}
{"prompt": "1234", "completion": "yz"}
{"messages": [{"role": "user", "content": "hello?"}]})";
  EXPECT_EQ(text_of(read(lines, "data.sequence: 4").targets), "___y");
  EXPECT_THAT(log.text(), HasSubstr("dropped 2 of 3 examples"));
  EXPECT_THAT(log.text(), HasSubstr("cut 1 of 3 examples"));
  EXPECT_THAT(error_of("data.train: a.jsonl, data.sequence: 3"), HasSubstr("all 3 examples are dropped"));
}

TEST_F(Documents, AnEndTokenThatIsAlsoThePaddingIsTrained) {
  folder.write("a.bin", packed<uint16_t>({5, 6, 0, 7, 0}));
  const Batch batch =
      all_validation(*open("data: {validation: a.bin, sequence: 3, pack: false, delimiter: 0}"));
  EXPECT_THAT(batch.tokens, ElementsAre(5, 6, 0, 0, 7, 0));
  EXPECT_THAT(batch.targets, ElementsAre(6, 0, kNoTarget, 7, 0, kNoTarget));
}

TEST_F(Documents, PackedExamplesAreIsolated) {
  const auto pack = [&](const std::string& first_answer) {
    return read(R"({"prompt": "p", "completion": ")" + first_answer + R"("}
{"prompt": "", "completion": "BB"}
{"prompt": "r", "completion": "CC"})",
                "data.sequence: 8, data.pack: true, data.isolate: true");
  };
  const Batch batch = pack("AA");
  EXPECT_EQ(text_of(batch.targets),
            "AA\n_B\n__"
            "CC\n_____");
  EXPECT_THAT(row(batch.segments, batch, 0), ElementsAre(0, 0, 0, 0, 1, 1, 2, 2));
  EXPECT_THAT(row(batch.positions, batch, 0), ElementsAre(0, 1, 2, 3, 0, 1, 0, 1));

  // With a shorter first example, the second has the same inputs, positions and targets.
  const Batch changed = pack("Z");
  for (const auto field : {&Batch::tokens, &Batch::targets, &Batch::positions, &Batch::segments}) {
    EXPECT_TRUE(std::equal(&(batch.*field)[4], &(batch.*field)[6], &(changed.*field)[3]));
  }
}

TEST_F(Documents, PackedTextIsIsolatedByItsIndexOrDelimiter) {
  const Batch indexed = read("{\"text\": \"ab\"}\n{\"text\": \"c|de\"}",
                             "data.sequence: 7, data.isolate: true, data.delimiter: 124");
  EXPECT_EQ(text_of(indexed.targets), "b\n_|_e\n");
  EXPECT_THAT(indexed.segments, ElementsAre(0, 0, 0, 1, 1, 2, 2));

  folder.write("a.bin", packed<uint16_t>({1, 2, 9, 3, 4, 9, 5}));
  const Batch bare =
      all_validation(*open("data: {validation: a.bin, sequence: 6, isolate: true, delimiter: 9}"));
  EXPECT_THAT(bare.targets, ElementsAre(2, 9, 3, 4, 9, 5));
  EXPECT_THAT(bare.positions, ElementsAre(0, 1, 0, 1, 2, 0));
  EXPECT_THAT(error_of("data: {train: a.bin, isolate: true}"), HasSubstr("set data.delimiter"));
}

// So many that their list no longer fits in memory.
TEST_F(Documents, EachOf70000IsFoundAgain) {
  constexpr int32_t kCount = 70'000;
  std::vector<int64_t> ids;
  for (int64_t id = 1; id <= kCount; ++id) ids.insert(ids.end(), {id, 0});
  folder.write("a.bin", packed<uint32_t>(ids));
  const auto dataset = open(
      "model.vocab: 70001, data: {validation: a.bin, token_bytes: 4, sequence: 2, pack: false, delimiter: "
      "0}");
  ASSERT_EQ(dataset->validation_samples(), kCount);
  for (const int32_t index : {1, 65'535, 65'536, kCount - 1})
    EXPECT_THAT(dataset->validation(index, 1).targets, ElementsAre(index + 1, 0));
}

TEST_F(Documents, TheLastExamplesAreHeldOutBesideText) {
  std::string lines;
  for (const char answer : std::string("abcde"))
    lines += fmt::format("{{\"prompt\": \"?\", \"completion\": \"{}\"}}\n", answer);
  folder.write("a.jsonl", lines);
  folder.write("b.txt", "0123456789");
  const auto dataset = open("data: {train: [a.jsonl, b.txt], sequence: 2, validation_fraction: 0.4}");
  EXPECT_EQ(text_of(without_gaps(all_validation(*dataset).targets)), "789d\ne\n");
  ASSERT_EQ(dataset->samples_per_epoch(), 5);
  std::string epoch = text_of(dataset->training(5, 5).targets);
  std::erase_if(epoch, [](char letter) { return letter < 'a'; });
  EXPECT_THAT(epoch, testing::UnorderedElementsAre('a', 'b', 'c'));
}

}  // namespace
}  // namespace quaver::test
