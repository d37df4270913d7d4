#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "core/error.h"
#include "engine/config/config_file.h"
#include "engine/config/settings.h"
#include "engine/config/spelling.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Config parse_run_file(const std::string& yaml) { return parse_config(yaml, "run.yaml"); }

std::string error_of(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  return test::input_error_of([&] { parse_config(yaml, "run.yaml", overrides); });
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(YamlNumbers, AreReadAsPeopleSpellThem) {
  EXPECT_EQ(parse_run_file("optimizer: {lr: 1e-4}").optimizer.schedule.lr, 0.0001);
  EXPECT_EQ(parse_run_file("optimizer: {lr: +.5E-3}").optimizer.schedule.lr, 0.0005);
  const std::vector<std::pair<std::string, int64_t>> spellings = {
      {"10_000", 10000}, {"3e9", 3'000'000'000}, {"1.5e3", 1500}, {"20.0", 20},
      {"+7", 7},         {"0x10", 16},           {"'12'", 12}};
  for (const auto& [text, steps] : spellings)
    EXPECT_EQ(parse_run_file("train: {steps: " + text + "}").train.steps, steps);
}

TEST(YamlNumbers, AreNeverRoundedOrGuessed) {
  for (const std::string text :
       {"1.5", "1,000", "10k", "-1", "0", "1e", "1 0", "_1", "1_", ".inf", "nan", "1e99", "true"}) {
    EXPECT_THAT(error_of("train:\n  steps: " + text),
                AllOf(HasSubstr("run.yaml:2: train.steps: "), HasSubstr(text)));
  }
}

TEST(YamlNumbers, RandomOnesSurviveBeingWritten) {
  std::mt19937_64 random(1);
  Config config = parse_run_file("");
  for (int i = 0; i < 50; ++i) {
    config.run.seed = random();
    config.optimizer.eps = std::ldexp(static_cast<double>(random() | 1), -64 - i);
    config.model.layer.init_std = static_cast<float>(config.optimizer.eps);
    const Config again = parse_run_file(to_yaml(config));
    EXPECT_EQ(again.run.seed, config.run.seed);
    EXPECT_EQ(again.optimizer.eps, config.optimizer.eps);
    EXPECT_EQ(again.model.layer.init_std, config.model.layer.init_std);
  }
}

TEST(YamlBytes, GiveTheCleanFilesResult) {
  const test::TempFolder folder;
  const auto load = [&](const std::string& bytes) {
    return to_yaml(load_config(folder.write("é 1.yaml", bytes)));
  };
  const std::string clean =
      "run:\n  deterministic: true\nfp8:\n  enabled: false\nprecision:\n  dtype: bf16\n";
  const std::string expected = load(clean);
  std::string utf16 = "\xFF\xFE";
  for (const char letter : clean) utf16 += {letter, '\0'};

  EXPECT_EQ(load(utf16), expected);
  EXPECT_EQ(load("\xEF\xBB\xBFrun:\r\n  deterministic: Yes\r\n\r\nFP8:\r\n  Enabled: OFF\r\nprecision:\r\n  "
                 "dtype: BF16"),
            expected);
  EXPECT_EQ(
      load("---\nrun.deterministic: on\t# note\n\t\nfp8: {<<: {enabled: no}}\nlora:\nparallel: {}\n...\n"),
      expected);
}

TEST(YamlKeys, AliasesAndMergesAreWrittenOut) {
  const Config config = parse_run_file("train: {<<: {steps: 1, keep: 9}, steps: &n 5, eval_every: *n}");
  EXPECT_EQ(config.train.steps, 5);
  EXPECT_EQ(config.train.eval_every, 5);
  EXPECT_EQ(config.train.keep, 9);
}

TEST(BadConfig, NamesFileLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"model:\n\tlayers: 2", ":2: the line is indented with a tab"},
      {"model:\n\xC2\xA0 layers: 2", ":2: the line is indented with a no-break space"},
      {"optimizer:\n  learnig_rate: 1",
       ":2: unknown key \"optimizer.learnig_rate\"; the nearest is optimizer.lr"},
      {"run:\n  seed:\xC2\xA0 1", ":2: a no-break space follows the colon"},
      {"```yaml\nrun: {seed: 1}\n```", ":1: a Markdown code fence"},
      {"train:\n  lr: 1", ":2: unknown key \"train.lr\"; the nearest is optimizer.lr"},
      {"modle:\n  layers: 1", ":2: unknown key \"modle.layers\"; the nearest is model.layers"},
      {"optimizer:\n  lr: 1\n  clip: 1\n  lr: 2", ":4: lr is given twice, on lines 2 and 4"},
      {"model:\n  head_dim: 8\n  kv_channels: 8",
       ":3: model.kv_channels: given twice: also as model.head_dim at run.yaml:2"},
      {"model:\n  layers:2", ":1: model: this is a section"},
      {"model:\n  layers: [2]", ":2: model.layers: expected a whole number from 1 to 4096, found a list"},
      {"data:\n  train: {path: a}", ":2: data.train: expected a path, or a list of them, found a section"},
      {"data:\n  train: [[a]]", ":2: data.train: each item of a list must be one plain value"},
      {"data:\n  train: \"a.txt\n", ":2: not valid YAML"},
      {"data:\n  train: *.txt", ":2: not valid YAML"},
      {"run:\n  dir: !env HOME", ":2: the YAML tag \"!env\""},
      {"run: {seed: 1}\n---\nrun: {seed: 2}", ":3: a second YAML document"},
      {"- a\n- b", ":1: expected sections"},
      {"optimizer:\n  betas: [0,9, 0,95]", ":2: optimizer.betas: expected a list of 2"},
      {"optimizer:\n  clip: 0,5",
       ":2: optimizer.clip: expected a number from 0 up, found \"0,5\"; numbers take no commas"},
      {"optimizer:\n  lr: 1e38", ":2: optimizer.lr: \"1e38\" is above the limit of 1e+30"},
      {"fp8:\n  format: e5m2", ":2: fp8.format: expected hybrid or e4m3"},
      {"fp8:\n  enabled: maybe", ":2: fp8.enabled: expected true or false"},
      {"fp8:\n  recipe: blockwise\n  fast_accumulation: [1, 0, 0]", ":3: fp8.fast_accumulation: blockwise"},
      {"model:\n  dropout: 1", ":2: model.dropout: expected a number from 0 to below 1"},
      {"model:\n  hidden: 100\n  heads: 3", ":3: model.heads: 3 heads do not divide hidden 100"},
      {"model:\n  hidden: 16384", ":2: model.hidden: expected a whole number from 1 to 8192"},
      {"model:\n  heads: 2", ":2: model.heads: hidden 768 over 2 heads gives a head_dim of 384"},
      {"model:\n  kv_heads: 5", ":2: model.kv_heads: 5 does not divide the 12 heads"},
      {"model:\n  family: llama\n  head_dim: 9",
       ":3: model.head_dim: rotary positions need an even head_dim"},
      {"model:\n  max_positions: 512", ":2: model.max_positions: 512 learned positions are too few"},
      {"model:\n  rope_theta: 5e5", ":2: model.rope_theta: this key applies only with positions rotary"},
      {"model:\n  mask: arbitrary", ":2: model.mask: an arbitrary mask needs model.mask_file"},
      {"data:\n  train: [a, b]\n  weights: [1]", ":3: data.weights: 1 weights for the 2 entries"},
      {"train:\n  batch: 12\n  micro_batch: 5", ":3: train.micro_batch: 5 does not divide train.batch, 12"},
      {"precision:\n  parameters: fp16", ":2: precision.parameters: expected fp32 or precision.dtype"},
  };
  for (const auto& [yaml, message] : cases) EXPECT_THAT(error_of(yaml), HasSubstr("run.yaml" + message));
}

TEST(BadConfig, NamesTheOverride) {
  EXPECT_THAT(error_of("", {"train.steps"}), HasSubstr("--set: expected section.key=value"));
  EXPECT_THAT(error_of("", {"train.step=3"}),
              HasSubstr("--set: unknown key \"train.step\"; the nearest is train.steps"));
  EXPECT_THAT(error_of("", {"run.dir="}), HasSubstr("--set: run.dir: the path is empty"));
  EXPECT_THAT(error_of("model: {heads: 12}", {"model.heads=7"}), HasSubstr("--set: model.heads: 7 heads"));
}

TEST(BadConfig, AnImpossibleSplitNamesThoseThatFit) {
  EXPECT_THAT(error_of("", {"parallel.tensor=5"}),
              HasSubstr("parallel.tensor: 5 does not divide the 12 heads; use 1, 2, 3, 4, 6 or 12"));
  EXPECT_THAT(error_of("model: {kv_heads: 2}", {"parallel.tensor=4"}),
              HasSubstr("2 key and value heads; use 1 or 2"));
  EXPECT_THAT(error_of("model: {ffn: 100}", {"parallel.tensor=3"}),
              HasSubstr("the MLP's width, 100; use 1, 2 or 4"));
  EXPECT_THAT(error_of("model: {ffn: 96}", {"parallel.tensor=4"}),
              HasSubstr("96 into pieces of 24, and FP8 needs multiples of 16; use 1, 2, 3 or 6"));
  EXPECT_THAT(error_of("model: {ffn: 24, activation_dropout: 0.1}", {"parallel.tensor=2"}),
              HasSubstr("dropout needs multiples of 8; use 1 or 3"));
}

TEST(BadConfig, LimitsStopHostileFiles) {
  std::string laughs = "a0: &a0 [x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i)
    laughs += fmt::format("a{0}: &a{0} [{1}x]\n", i, repeated(fmt::format("*a{},", i - 1), 9));
  EXPECT_THAT(error_of(laughs), HasSubstr("aliases expand past the limit"));
  EXPECT_THAT(error_of("a: &a [*a]"), HasSubstr("an alias is inside the value that it names"));
  EXPECT_THAT(error_of("a: " + repeated("[", 100'000)), HasSubstr("run.yaml:1: "));
  EXPECT_THAT(error_of(repeated("{a: ", 17) + repeated("}", 17)),
              HasSubstr("nested deeper than the limit of 16"));

  const test::TempFolder folder;
  const auto large = folder.write("large.yaml", std::string(config::kMostConfigBytes + 1, '#'));
  EXPECT_THAT(test::input_error_of([&] { load_config(large); }),
              HasSubstr("larger than the limit of 1.00 MiB"));
  folder.write("0.yaml", "");
  for (int i = 1; i <= 7; ++i)
    folder.write(fmt::format("{}.yaml", i), fmt::format("extends: [{0}.yaml, {0}.yaml]", i - 1));
  EXPECT_THAT(test::input_error_of([&] { load_config(folder.path() / "7.yaml"); }), HasSubstr("limit of 64"));
}

TEST(BadConfig, ADamagedFileIsReadOrRefused) {
  const test::CapturedLog log;
  const std::string clean = to_yaml(parse_run_file("model: {family: t5}"));
  constexpr std::string_view kLetters = " \t\n:-[]{}&*!|>'\"#,?%e09.";
  std::mt19937 random(2);
  int refused = 0;
  for (int i = 0; i < 200; ++i) {
    std::string yaml = clean;
    yaml[random() % yaml.size()] = kLetters[random() % kLetters.size()];
    std::string resolved;
    try {
      resolved = to_yaml(parse_run_file(yaml));
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), testing::StartsWith("run.yaml:")) << yaml;
      ++refused;
      continue;
    }
    EXPECT_EQ(to_yaml(parse_run_file(resolved)), resolved);
  }
  EXPECT_GT(refused, 100);
}

TEST(Spelling, EditDistanceCountsASwapOnce) {
  EXPECT_EQ(config::edit_distance("kitten", "sitting"), 3);
  EXPECT_EQ(config::edit_distance("modle", "model"), 1);
  EXPECT_EQ(config::edit_distance("", "abc"), 3);
}

}  // namespace
}  // namespace quaver
