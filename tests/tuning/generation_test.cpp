#include "engine/training/generation.h"

#include <numeric>

#include "engine/training/continuation.h"
#include "tests/tuning/tiny_model.h"

namespace quaver::test {
namespace {

const SamplingOptions kGreedy{.temperature = 0};

// Generates greedily, and holds each token's logits against a whole pass over the same window.
void expect_cache_matches(const std::string& family, const Settings& settings, int64_t prompt,
                          double tolerance) {
  SCOPED_TRACE(family + " " + testing::PrintToString(settings));
  const auto cached = tiny_learner(family, settings, Purpose::generate);
  const auto whole = tiny_learner(family, settings, Purpose::infer);
  Batch batch = random_batch(*whole);
  Continuation continuation(*cached, batch);
  std::vector<int32_t>& window = family == "t5" ? batch.decoder_tokens : batch.tokens;
  const int64_t room = std::ssize(window);
  std::vector<int32_t> ids(prompt);
  std::iota(ids.begin(), ids.end(), 7);
  int64_t seen = std::min(prompt, room);
  for (int index = 0; index < 30; ++index) {
    std::copy(ids.end() - seen, ids.end(), window.begin());
    const std::vector<float> expected = whole->logits(batch, seen - 1);
    const std::vector<float> actual = continuation.logits_after({ids});
    ASSERT_LT(distance(actual, expected), tolerance) << "token " << index;
    ids.push_back(sample_token(expected, kGreedy, 0));
    ASSERT_EQ(sample_token(actual, kGreedy, 0), ids.back()) << "token " << index;
    seen = seen < room ? seen + 1 : room - room / 4;
  }
}

TEST(KeyCache, GivesTheLogitsOfAWholePassInAndBeyondTheWindow) {
  for (const char* family : {"gpt", "llama", "internlm", "qwen2", "t5"}) {
    for (const int64_t prompt : {1, 5, 40}) expect_cache_matches(family, {}, prompt, 1e-5);
  }
  expect_cache_matches("llama", {"model.kv_heads=1"}, 5, 1e-5);
  expect_cache_matches("mistral", {"model.window=4", "model.window_layers=[true, false]"}, 5, 1e-5);
  for (const char* family : {"gpt_neox", "qwen3", "olmo2"}) expect_cache_matches(family, {}, 5, 1e-5);
  expect_cache_matches("gemma3", {"model.window=3", "model.kv_heads=1"}, 5, 1e-5);
  expect_cache_matches("t5", {"model.version=v1.0"}, 1, 1e-5);
  expect_cache_matches("gpt", {"data.sequence=1"}, 3, 1e-5);
}

// Blocks scale each token alone, so a token's FP8 values do not depend on the others in its pass.
TEST(KeyCache, GivesTheLogitsOfAWholePassInFp8) {
  for (const char* family : {"gpt", "llama", "t5"})
    expect_cache_matches(family, {"fp8.enabled=true", "fp8.recipe=blockwise"}, 5, 1e-5);
}

// They start at different lengths, and so outgrow the window at different times.
TEST(KeyCache, KeepsTheTextsOfABatchApart) {
  for (const char* family : {"gpt", "gemma3"}) {
    const Settings window = {"model.window=5"};
    const auto together =
        tiny_learner(family, window + Settings{"train.batch=3", "train.micro_batch=3"}, Purpose::generate);
    const auto single = tiny_learner(family, window, Purpose::generate);
    std::vector<std::vector<int32_t>> texts = {{1}, {2, 3, 4, 5, 6, 7, 8}, std::vector<int32_t>(20, 9)};
    std::vector<std::vector<float>> expected;
    for (std::vector<int32_t> text : texts) {
      Continuation alone(*single, random_batch(*single));
      for (int32_t id = 0; id < 20; text.push_back(id++)) expected.push_back(alone.logits_after({text}));
    }
    Continuation all(*together, random_batch(*together));
    for (int32_t id = 0; id < 20; ++id) {
      std::vector<float> rows;
      for (int sample = 0; sample < 3; ++sample)
        std::ranges::copy(expected[20 * sample + id], std::back_inserter(rows));
      ASSERT_LT(distance(all.logits_after({texts.begin(), texts.end()}), rows), 1e-5)
          << family << ", token " << id;
      for (std::vector<int32_t>& text : texts) text.push_back(id);
    }
  }
}

TEST(Sampling, DrawsInProportionFromWhatTopKAndTopPLeave) {
  const std::vector<float> logits = {std::log(0.2F), std::log(0.5F), std::log(0.3F)};
  EXPECT_EQ(sample_token(logits, kGreedy, 0.99), 1);
  EXPECT_EQ(sample_token(logits, {}, 0.49), 1);
  EXPECT_EQ(sample_token(logits, {}, 0.51), 2);
  EXPECT_EQ(sample_token(logits, {}, 0.81), 0);
  EXPECT_EQ(sample_token(logits, {.top_k = 2}, 0.62), 1);
  EXPECT_EQ(sample_token(logits, {.top_k = 2}, 0.99), 2);
  EXPECT_EQ(sample_token(logits, {.top_p = 0.4}, 0.99), 1);
  EXPECT_EQ(sample_token(logits, {.top_p = 0.7}, 0.99), 2);
}

}  // namespace
}  // namespace quaver::test
