// The length of a run, the shares of it, and the names that other trainers use.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>
#include <regex>
#include <sstream>

#include "engine/config/config_file.h"
#include "engine/config/foreign_keys.h"
#include "engine/config/schedule.h"
#include "engine/config/schema.h"
#include "kernels/math/optimizer.h"
#include "tests/support/support.h"

namespace quaver {
namespace {

using testing::HasSubstr;

Config run_config(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  return parse_config(yaml, "run.yaml", overrides);
}

std::string refusal_of(const std::string& yaml) {
  return test::input_error_of([&] { run_config(yaml); });
}

TEST(RunLength, OneFileGivesItOnceAndALaterLayerWins) {
  EXPECT_THAT(refusal_of("train:\n  steps: 5\n  epochs: 2"),
              HasSubstr("run.yaml:3: train.epochs: train.steps at run.yaml:2 gives the run's length too"));
  EXPECT_THAT(refusal_of("train: {tokens: 2e9, epochs: 2}"), HasSubstr("train.tokens at"));
  const Config by_tokens =
      run_config("train: {steps: 5, epochs: null}", {"train.epochs=2", "train.tokens=15e12"});
  EXPECT_EQ(by_tokens.train.tokens, 15'000'000'000'000);
  EXPECT_EQ(by_tokens.train.epochs, std::nullopt);
  EXPECT_EQ(to_yaml(run_config(to_yaml(by_tokens))), to_yaml(by_tokens));
  const Config by_steps = run_config(to_yaml(by_tokens), {"train.steps=7"});
  EXPECT_EQ(by_steps.train.tokens, std::nullopt);
  EXPECT_EQ(by_steps.optimizer.schedule.steps, 7);
}

TEST(RunLength, SharesFollowTheSteps) {
  const Config config = run_config("train: {steps: 100}\noptimizer: {warmup: 0.07, decay_steps: 0.6}");
  EXPECT_EQ(config.optimizer.schedule.warmup, 7);
  EXPECT_EQ(config.optimizer.schedule.decay_steps, 60);
  EXPECT_EQ(run_config(to_yaml(config), {"train.steps=1000"}).optimizer.schedule.warmup, 70);
  EXPECT_EQ(run_config("optimizer: {warmup: 1.0}").optimizer.schedule.warmup, 1);
  EXPECT_THAT(refusal_of("optimizer: {warmup: 1.5}"),
              HasSubstr("or a share of the run, between 0 and 1, found"));
  Config by_epochs = run_config("train: {epochs: 1}");
  set_steps(by_epochs, 50);
  EXPECT_EQ(by_epochs.optimizer.schedule.decay_steps, 10);
}

TEST(BatchRamp, SetsEachStepsSamplesAndRate) {
  const std::string yaml =
      "train: {steps: 9, batch: 64, batch_ramp: [[0.33, 16], [0.67, 36]]}\n"
      "optimizer: {lr: 1, warmup: 2, schedule: constant}";
  const Config config = run_config(to_yaml(run_config(yaml)));
  const int64_t samples[] = {16, 16, 16, 36, 36, 36, 64, 64, 64};
  const double rates[] = {0.25, 0.5, 0.5, 0.75, 0.75, 0.75, 1, 1, 1};
  for (int64_t step = 1; step <= 9; ++step) {
    EXPECT_EQ(samples_between(config, step - 1, step), samples[step - 1]);
    EXPECT_DOUBLE_EQ(learning_rate(config.optimizer.schedule, step), rates[step - 1]);
  }
  EXPECT_EQ(batch_divisor(config.train), 4);
}

TEST(BatchRamp, StretchesAddUpAndALongerRunReadsMore) {
  std::mt19937 random(1);
  Config config = run_config("train: {batch_ramp: [[0.1, 1], [0.11, 8], [0.5, 8], [0.99, 63]]}");
  int64_t shorter = 0;
  for (int64_t steps = 1; steps < 300; ++steps) {
    set_steps(config, steps);
    const auto middle = static_cast<int64_t>(random() % steps);
    const int64_t whole = samples_between(config, 0, steps);
    EXPECT_EQ(samples_between(config, 0, middle) + samples_between(config, middle, steps), whole);
    EXPECT_GT(whole, std::exchange(shorter, whole));
  }
}

TEST(BatchRamp, BadOnesAreNamed) {
  const std::pair<const char*, const char*> ramps[] = {
      {"[0.5, 16]", "expected a list of up to 4 pairs"},
      {"[[0.5, 16], 32]", "expected a list of up to 4 pairs"},
      {"[[0.5, 16, 1]]", "expected a list of up to 4 pairs"},
      {"[[0.1, 8], [0.2, 8], [0.3, 8], [0.4, 8], [0.5, 8]]", "expected a list of up to 4 pairs"},
      {"[[16, 0.5]]", "expected a number above 0 to below 1"},
      {"[[0.5, 16], [0.5, 32]]", "the shares must rise"},
      {"[[0.2, 32], [0.5, 16]]", "the shares must rise from pair to pair, and the batch must not shrink"},
      {"[[0.5, 128]]", "128 samples are more than train.batch, 64"},
      {"[[0.5, 12]]", "12 samples are no multiple of train.micro_batch, 8"}};
  for (const auto& [ramp, message] : ramps) {
    EXPECT_THAT(refusal_of(fmt::format("train:\n  micro_batch: 8\n  batch_ramp: {}", ramp)),
                HasSubstr(fmt::format("run.yaml:3: train.batch_ramp: {}", message)));
  }
}

TEST(ForeignKeys, LeadToOurKeyForTheSameThing) {
  const std::pair<const char*, const char*> keys[] = {
      {"train: {num_train_epochs: 3}", "train.epochs"},
      {"train: {gradient_accumulation_steps: 4}", "train.batch"},
      {"lora: {r: 8}", "lora.rank"},
      {"data: {max_length: 512}", "data.sequence"},
      {"dpo: {beta: 0.1}", "model.preference_beta"},
      {"lora: {modules_to_save: [lm_head]}", "lora.embeddings"},
      {"base_model: gpt2", "model.from"},
      {"datasets:\n  - path: a\n    type: alpaca", "data.train"},
      {"--tensor-model-parallel-size: 2", "parallel.tensor"},
      {"training_args: {Warmup_Ratio: 0.1}", "optimizer.warmup"}};
  for (const auto& [yaml, ours] : keys)
    EXPECT_THAT(refusal_of(yaml), HasSubstr(fmt::format("; for that, Quaver has {}", ours)));
}

TEST(ForeignKeys, WithNoCounterpartAreNotSentToTheNearestSpelling) {
  EXPECT_THAT(refusal_of("lora: {bias: none}"), HasSubstr("remove it: LoRA trains plain pairs"));
  EXPECT_THAT(refusal_of("flash_attention: true"), HasSubstr("remove it: Quaver chooses its kernels"));
  EXPECT_THAT(refusal_of("train: {dataloader_num_workers: 2}"), HasSubstr("remove it: data is tokenized"));
  EXPECT_THAT(refusal_of("train: {bias: false}"), HasSubstr("the nearest is model.bias"));
}

TEST(ForeignKeys, NameOnlyKeysThatExistAndHideNoneOfOurs) {
  Config defaults;
  std::set<std::string> ours;
  for (const config::Key& key : config::schema_of(defaults)) {
    ours.insert(key.name);
    EXPECT_EQ(config::counterpart_of(key.name.substr(key.name.find('.') + 1)), std::nullopt) << key.name;
  }
  const std::regex dotted("[a-z0-9]+(\\.[a-z0-9_]+)+");
  for (const auto& [names, counterpart] : config::foreign_keys()) {
    const std::string text(counterpart);
    auto key = std::sregex_iterator(text.begin(), text.end(), dotted);
    EXPECT_NE(key, std::sregex_iterator()) << text;
    for (; key != std::sregex_iterator(); ++key) EXPECT_TRUE(ours.contains(key->str())) << key->str();
    std::istringstream words{std::string(names)};
    for (std::string name; words >> name;) EXPECT_EQ(config::counterpart_of(name), counterpart) << name;
  }
}

TEST(WrittenFloats, HaveAPointBeforeAnyExponent) {
  const std::string yaml =
      to_yaml(run_config("optimizer: {lr: 2.0e-5, clip: 1e20, warmup: 1e-7}\n"
                         "data: {train: [a, b], weights: [1e-9, 1.5e-9]}"));
  for (const char* line : {"  lr: 2.0e-05\n", "  eps: 1.0e-08\n", "  clip: 1.0e+20\n", "  warmup: 1.0e-07\n",
                           "  norm_eps: 1.0e-05\n", "  weights: [1.0e-09, 1.5e-09]\n"}) {
    EXPECT_THAT(yaml, HasSubstr(line));
  }
}

}  // namespace
}  // namespace quaver
