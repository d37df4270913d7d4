#include <gmock/gmock.h>

#include <algorithm>
#include <thread>

#include "tests/support/support.h"
#include "tests/tokenizers/samples.h"

namespace quaver::test {
namespace {

using testing::HasSubstr;

const Strings kFragments{
    "a", "b",  "ab", " ",    " ", " ",  "  ",     "\n", "\n\n", "\r\n",   "the",           "undo",
    "!", "'s", "1",  "1234", "é", "中", "\u0301", "😀",  "<s>",  "[MASK]", "<|endoftext|>", "<extra_id_0>"};

Strings every_design() {
  return {byte_level_members(), byte_level_members(kLlama3Splitter), byte_fallback_members(),
          word_piece_members(), unigram_members()};
}

std::int32_t index_of(const Strings& tokens, const std::string& token) {
  return static_cast<std::int32_t>(std::ranges::find(tokens, token) - tokens.begin());
}

TEST(Bpe, EncodesBytes) {
  const auto tokenizer = from_members(byte_level_members());
  EXPECT_EQ(encoded(*tokenizer, "the the<|endoftext|>é"), (Ids{'t', 257, 258, 260, 0xC3, 0xA9}));
  EXPECT_EQ(tokenizer->vocab_size(), 261);
  EXPECT_EQ(tokenizer->decode(Ids{258, 0xC3, 261}), " the\uFFFD<|261|>");
}

TEST(Bpe, FallsBackToBytes) {
  const auto tokenizer = from_members(byte_fallback_members());
  EXPECT_EQ(tokenizer->encode_with_template("ab   bé"), (Ids{257, 264, 263, 258, 260, 0xC3, 0xA9}));
  EXPECT_EQ(tokenizer->decode(Ids{264, 0xC3, 0xA9, 261, 0xC3}), "abé a\uFFFD");
}

TEST(Bpe, DecodesWhatItEncodes) {
  std::mt19937 random(1);
  Strings fragments = kFragments;
  std::erase(fragments, "<s>");  // Llama 2 puts a space after it
  for (const std::string& members : {byte_level_members(), byte_fallback_members()}) {
    const auto tokenizer = from_members(members);
    for (int round = 0; round < 100; ++round) {
      const std::string text = random_text(random, fragments, round);
      ASSERT_EQ(tokenizer->decode(encoded(*tokenizer, text)), text);
    }
  }
}

TEST(Bpe, FollowsItsOptions) {
  const auto ids = [](const std::string& options, std::string_view text) {
    const std::string vocab = vocab_json({"?", "a", "b", "ab", "#b", "b$"});
    return encoded(*from_members(R"("model": {"merges": [], )" + options + R"(, "vocab": )" + vocab + '}'),
                   text);
  };
  EXPECT_EQ(ids(R"("unk_token": null)", "axxb"), (Ids{1, 2}));
  EXPECT_EQ(ids(R"("unk_token": "?")", "axxb"), (Ids{1, 0, 0, 2}));
  EXPECT_EQ(ids(R"("unk_token": "?", "fuse_unk": true)", "axxb"), (Ids{1, 0, 2}));
  EXPECT_EQ(ids(R"("ignore_merges": true)", "ab"), (Ids{3}));
  EXPECT_EQ(ids(R"("continuing_subword_prefix": "#")", "bb"), (Ids{2, 4}));
  EXPECT_EQ(ids(R"("end_of_word_suffix": "$")", "bb"), (Ids{2, 5}));
}

TEST(Bpe, MergesAsTheDefinitionSays) {
  std::mt19937 random(2);
  for (int round = 0; round < 20; ++round) {
    Strings tokens{"a", "b", "c"};
    Strings merges;
    std::string merges_json;
    while (merges.size() < 12) {
      const std::string left = tokens[random() % tokens.size()];
      const std::string right = tokens[random() % std::min<std::size_t>(tokens.size(), 5)];
      if (std::ranges::count(tokens, left + right) > 0) continue;
      tokens.push_back(left + right);
      merges.push_back(left + ' ' + right);
    }
    std::ranges::shuffle(merges, random);  // so that a merge can make a pair of lower rank
    for (const std::string& merge : merges)
      merges_json += (merges_json.empty() ? "\"" : ", \"") + merge + '"';
    const auto tokenizer =
        from_members(R"("model": {"merges": [)" + merges_json + R"(], "vocab": )" + vocab_json(tokens) + '}');

    for (int length = 1; length < 40; length += 2) {
      const std::string word = random_text(random, {"a", "b", "c"}, length);
      Ids expected;
      for (const char letter : word) expected.push_back(letter - 'a');
      while (true) {
        std::pair best{std::ssize(merges), std::size_t{0}};
        for (std::size_t at = 0; at + 1 < expected.size(); ++at) {
          best =
              std::min(best, {index_of(merges, tokens[expected[at]] + ' ' + tokens[expected[at + 1]]), at});
        }
        const auto [rank, at] = best;
        if (rank == std::ssize(merges)) break;
        expected[at] = index_of(tokens, tokens[expected[at]] + tokens[expected[at + 1]]);
        expected.erase(expected.begin() + at + 1);
      }
      ASSERT_EQ(encoded(*tokenizer, word), expected) << word << " with " << merges_json;
    }
  }
}

TEST(WordPiece, TakesLongestPiecesOrGivesUpTheWord) {
  const auto tokenizer = from_members(word_piece_members());
  EXPECT_EQ(tokenizer->encode_with_template("Undóing中[MASK] dox!"), (Ids{2, 5, 6, 7, 12, 4, 1, 11, 3}));
  EXPECT_EQ(encoded(*tokenizer, "abbbbbbb").size(), 8U);
  EXPECT_EQ(encoded(*tokenizer, "abbbbbbbb"), Ids{1});
  EXPECT_EQ(tokenizer->decode(Ids{5, 6, 9, 11, 3}), "undo a! [SEP]");
}

TEST(Unigram, FusesUnknownsAndFindsSentinels) {
  const auto tokenizer = from_members(unigram_members());
  EXPECT_EQ(tokenizer->encode_with_template("ab  a中éb<extra_id_0>"), (Ids{3, 7, 6, 2, 5, 9, 1}));
  EXPECT_EQ(tokenizer->special().sentinels, (Ids{9, 8}));
  EXPECT_EQ(tokenizer->decode(Ids{6, 5, 3, 5, 1}), "ab b</s>");
}

TEST(Unigram, FindsTheBestOfAllSegmentations) {
  std::mt19937 random(3);
  const Strings pieces{"a", "b", "aa", "ab", "ba", "bb", "aab", "bab", "abba"};
  for (int round = 0; round < 20; ++round) {
    std::vector<int> scores;
    std::string vocab;
    for (const std::string& piece : pieces) {
      scores.push_back(-1 - static_cast<int>(random() % 1000));
      vocab += fmt::format("{}[\"{}\", {}]", vocab.empty() ? "" : ", ", piece, scores.back());
    }
    const std::function<int(std::string_view)> best_score = [&](std::string_view rest) {
      int best = rest.empty() ? 0 : -1'000'000;
      for (std::size_t id = 0; id < pieces.size(); ++id) {
        if (rest.starts_with(pieces[id]))
          best = std::max(best, scores[id] + best_score(rest.substr(pieces[id].size())));
      }
      return best;
    };
    const auto tokenizer = from_members(R"("model": {"vocab": [)" + vocab + "]}");
    const std::string word = random_text(random, {"a", "b"}, 12);
    int score = 0;
    std::string joined;
    for (const std::int32_t id : encoded(*tokenizer, word)) {
      score += scores[id];
      joined += pieces[id];
    }
    EXPECT_EQ(joined, word);
    EXPECT_EQ(score, best_score(word));
  }
}

TEST(AddedTokens, FollowTheirFlags) {
  const auto tokenizer = from_members(R"("normalizer": {"type": "Lowercase"}, "added_tokens": [
      {"id": 10, "content": "<A>"}, {"id": 11, "content": "<A>>"}, {"id": 12, "content": "<B>", "normalized": true},
      {"id": 13, "content": "<C>", "lstrip": true}, {"id": 14, "content": "<D>", "rstrip": true},
      {"id": 15, "content": "xx", "single_word": true}], "model": {"merges": [], "vocab": {" ": 0, "x": 1, "a": 2}})");
  EXPECT_EQ(encoded(*tokenizer, "<A><A>><a><b><B>"), (Ids{10, 11, 2, 12, 12}));
  EXPECT_EQ(encoded(*tokenizer, "a  <C> a <D>  a"), (Ids{2, 13, 0, 2, 0, 14, 2}));
  EXPECT_EQ(encoded(*tokenizer, "xx axx xxa"), (Ids{15, 0, 2, 1, 1, 0, 1, 1, 2}));
  EXPECT_EQ(tokenizer->vocab_size(), 16);
}

TEST(JsonTokenizer, ReadsBadBytesAsReplacementCharacters) {
  std::mt19937 random(4);
  const std::string text =
      random_text(random, {"a", " ", "\x80", "\xC3", "\xE4\xB8", "\xF0", "\xFF", "é"}, 2000);
  for (const std::string& members : every_design()) {
    const auto tokenizer = from_members(members);
    EXPECT_EQ(encoded(*tokenizer,
                      "a\xFF"
                      "b\xE4\xB8"),
              encoded(*tokenizer, "a\uFFFDb\uFFFD"));
    EXPECT_GT(expect_cuts_keep_ids(*tokenizer, text), 5);
  }
}

TEST(JsonTokenizer, CutsOftenAndKeepsTheIds) {
  std::mt19937 random(5);
  for (const std::string& members : every_design()) {
    EXPECT_GT(expect_cuts_keep_ids(*from_members(members), random_text(random, kFragments, 10'000)), 200);
  }
}

TEST(JsonTokenizer, CutsTextWithoutSpacesAtLineEnds) {
  std::mt19937 random(6);
  const std::string text = random_text(random, {"中文", "中文", "文。\n", "文。\n\n"}, 1000);
  EXPECT_GT(expect_cuts_keep_ids(*from_members(byte_level_members()), text), 50);
  EXPECT_GT(expect_cuts_keep_ids(*from_members(byte_level_members(kLlama3Splitter)), text), 50);
}

TEST(JsonTokenizer, NeverCutsIfTokensSpanWords) {
  const auto tokenizer =
      from_members(R"("model": {"merges": [["a", " "]], "vocab": {"a": 0, " ": 1, "a ": 2}})");
  std::mt19937 random(7);
  EXPECT_EQ(expect_cuts_keep_ids(*tokenizer, random_text(random, {"a", " "}, 5000)), 0);
}

TEST(JsonTokenizer, TakesAMillionEqualCharacters) {
  const auto tokenizer = from_members(byte_level_members(kLlama3Splitter));
  EXPECT_EQ(encoded(*tokenizer, std::string(1'000'000, '\n')), Ids(500'000, 259));
  EXPECT_EQ(encoded(*tokenizer, std::string(1'000'000, ' ') + 'x').size(), 1'000'001U);
}

TEST(JsonTokenizer, GivesEveryThreadTheSameIds) {
  std::mt19937 random(8);
  const std::string text = random_text(random, kFragments, 5000);
  const auto tokenizer = from_members(byte_level_members());
  std::vector<Ids> results(4);
  {
    std::vector<std::jthread> threads;
    for (Ids& ids : results) threads.emplace_back([&] { tokenizer->encode(text, ids); });
  }
  EXPECT_THAT(results, testing::Each(encoded(*tokenizer, text)));
}

TEST(JsonTokenizer, NamesWhatIsWrong) {
  const std::string model = R"(, "model": {"merges": [], "vocab": {"a": 0}})";
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("normalizer": {"type": "Nmt"})" + model, R"(normalizer: type "Nmt" is not supported)"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]})" + model,
       R"(pre_tokenizer.pretokenizers[0]: type "UnicodeScripts" is not supported)"},
      {R"("decoder": {"type": "CTC"})" + model, R"(decoder: type "CTC" is not supported)"},
      {R"("post_processor": {"type": "Other"})" + model, R"(post_processor: type "Other" is not supported)"},
      {R"("post_processor": {"type": "BertProcessing", "cls": ["x", 1]})" + model,
       "post_processor.cls[1]: expected an integer from 0 to 0, found 1"},
      {R"("model": {"type": "WordLevel"})", R"(model: type "WordLevel" is not supported)"},
      {R"("model": {"merges": [], "dropout": 0.1})", "model.dropout: BPE dropout is not supported"},
      {R"("model": {"merges": ["a a"], "vocab": {"a": 0}})",
       R"(model.merges[0]: "aa" is not in the vocabulary)"},
      {R"("model": {"merges": [], "vocab": {"a": 4194304}})",
       "model.vocab.a: expected an integer from 0 to 4194303"},
      {R"("model": {"vocab": [["a", 0]], "unk_id": -1})",
       "model.unk_id: expected an integer from 0 to 0, found -1"},
      {R"("version": "1.0")", "model: missing"},
      {R"("model": )", "not valid JSON"},
      {R"("model": )" + std::string(100'000, '['), "nested deeper than the limit"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(input_error_of([&] { from_members(bad.first); }), HasSubstr("tokenizer.json: " + bad.second));
  }
}

}  // namespace
}  // namespace quaver::test
