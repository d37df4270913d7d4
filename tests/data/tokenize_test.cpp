#include "engine/data/tokenize.h"

#include <random>
#include <sstream>
#include <thread>

#include "engine/data/shard.h"
#include "tests/data/data_fixture.h"

namespace quaver::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Tokenize : public DataTest {
 protected:
  // What it prints.
  std::string run(const std::vector<fs::path>& inputs, const Tokenizer& tokenizer) {
    std::ostringstream ids;
    tokenize_files(inputs, tokenizer, shard, {.ids = &ids});
    return ids.str();
  }

  int times_tokenized() const {
    int count = 0;
    for (std::size_t at = 0; (at = log.text().find("cached in", at + 1)) != std::string::npos;) ++count;
    return count;
  }

  fs::path shard = folder.path() / "out.tok";
  std::unique_ptr<Tokenizer> bytes = load_tokenizer("bytes");
};

TEST_F(Tokenize, WritesTheVersionOneFormat) {
  EXPECT_EQ(run({folder.write("a.jsonl", "{\"text\": \"one\"}\n{\"text\": \"two\"}\n")}, *bytes),
            "111 110 101\n116 119 111\n");
  EXPECT_EQ(read_file(shard), read_file(source_path("tests/data/fixtures/text_v1.tok")));
  EXPECT_EQ(run({folder.write("a.jsonl", R"({"prompt": "2+2=", "completion": "4"})")}, *bytes),
            "50 43 50 61 52 10\n");
  EXPECT_EQ(read_file(shard), read_file(source_path("tests/data/fixtures/prompts_v1.tok")));
}

TEST_F(Tokenize, PiecesOfALargeFileGiveTheIdsOfTheWhole) {
  std::mt19937 random(1);
  std::string text;
  while (text.size() < 700'000)
    text += std::array{"word ", "é", "\n", "</s>", "a longer run of plain words, "}[random() % 5];
  const auto tokenizer = load_tokenizer("bytes", ByteSpecials::spans);
  Ids ids;
  tokenizer->encode(text, ids);
  std::string line;
  for (const int32_t id : ids) line += std::to_string(id) + ' ';
  line.back() = '\n';
  EXPECT_TRUE(run({folder.write("a.txt", text), folder.write("empty.txt", ""), folder.write("b.txt", "b")},
                  *tokenizer) == line + "98\n");
  const data::ShardHeader header = data::read_shard_header(read_file(shard), "shard");
  EXPECT_EQ(header.documents, 2);
  EXPECT_EQ(header.tokens, ids.size() + 3);
}

TEST_F(Tokenize, TheFirstBadLineOfALargeFileIsNamedAndNoShardIsLeft) {
  std::string lines;
  for (int line = 1; line <= 30'000; ++line)
    lines += line % 14'000 == 0 ? "oops\n" : "{\"text\": \"fine\"}\n";
  const fs::path input = folder.write("a.jsonl", lines);
  EXPECT_THAT(input_error_of([&] { run({input}, *bytes); }), HasSubstr("a.jsonl:14000: "));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST_F(Tokenize, UsesTheSpecialTokensOfARealTokenizer) {
  const fs::path file = folder.write("tokenizer.json", R"({
    "added_tokens": [
      {"id": 0, "content": "<s>", "special": true}, {"id": 2, "content": "<|im_start|>", "special": true},
      {"id": 1, "content": "</s>", "special": true}, {"id": 3, "content": "<|im_end|>", "special": true}],
    "post_processor": {
      "type": "TemplateProcessing", "pair": [],
      "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
      "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
    "model": {"type": "BPE", "merges": [],
              "vocab": {"<s>": 0, "</s>": 1, "<|im_start|>": 2, "<|im_end|>": 3, "x": 4, "y": 5}}})");
  const auto tokenizer = load_tokenizer(file.string());
  const auto validation = [&] {
    return all_validation(*open("data: {validation: out.tok, tokenizer: tokenizer.json, sequence: 7}"));
  };

  EXPECT_EQ(run({folder.write("a.txt", "xy")}, *tokenizer), "4 5\n");
  EXPECT_EQ(validation().tokens[0], 0);
  EXPECT_EQ(without_gaps(validation().targets), Ids({4, 5, 1}));

  // The vocabulary has no letter of a role's name, so those are dropped.
  const std::string chat =
      R"({"messages": [{"role": "user", "content": "x"}, {"role": "assistant", "content": "y"}]})";
  EXPECT_EQ(run({folder.write("a.jsonl", chat)}, *tokenizer), "0 2 4 3 2 5 3\n");
  EXPECT_EQ(without_gaps(validation().targets), Ids({5, 3}));

  run({folder.path() / "a.txt"}, *bytes);
  EXPECT_THAT(input_error_of(validation), HasSubstr("made with a tokenizer of 256 ids"));
}

TEST_F(Tokenize, NeverReplacesItsInputOrReadsTokensAsText) {
  const fs::path input = folder.write("a.txt", "text");
  EXPECT_THAT(input_error_of([&] { tokenize_files({input}, *bytes, input); }),
              HasSubstr("would replace its own input"));
  EXPECT_THAT(input_error_of([&] { tokenize_files({input}, *bytes, folder.path()); }),
              HasSubstr("must be a regular file"));
  EXPECT_THAT(input_error_of([&] { run({folder.write("a.bin", "12")}, *bytes); }),
              HasSubstr("holds tokens already"));
}

TEST_F(Tokenize, TheCacheServesUntilTheTextOrTheTokenizerChanges) {
  const std::string settings = "data: {validation: a.txt, sequence: 5, cache: cache}";
  const auto targets = [&] { return text_of(all_validation(*open(settings)).targets); };
  const fs::path text = folder.write("a.txt", "first.");
  EXPECT_EQ(targets(), "irst.");
  EXPECT_EQ(targets(), "irst.");
  EXPECT_EQ(times_tokenized(), 1);

  const auto written = fs::last_write_time(text);
  folder.write("a.txt", "other.");
  fs::last_write_time(text, written - std::chrono::hours(1));
  EXPECT_EQ(targets(), "ther.");
  ASSERT_EQ(std::distance(fs::directory_iterator(folder.path() / "cache"), {}), 1);

  fs::resize_file(fs::directory_iterator(folder.path() / "cache")->path() / "tokens.tok", 66);
  EXPECT_EQ(targets(), "ther.");
  open(settings + ", model.family: bert");
  EXPECT_EQ(times_tokenized(), 4);
}

TEST_F(Tokenize, OfSeveralRanksOneFillsTheCache) {
  folder.write("a.txt", std::string(1 << 20, 'x'));
  {
    std::vector<std::jthread> ranks;
    for (int rank = 0; rank < 3; ++rank)
      ranks.emplace_back([&] { open("data: {train: a.txt, cache: cache}"); });
  }
  EXPECT_EQ(times_tokenized(), 1);
}

}  // namespace
}  // namespace quaver::test
