// train.sampled_vocab: the softmax over a pass's targets and some other ids.
#include <algorithm>
#include <cmath>
#include <set>

#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/training/benchmark.h"
#include "engine/training/vocab_sampler.h"
#include "params/spec.h"
#include "tests/support/support.h"
#include "tests/training/tolerances.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

Settings sampling(int64_t ids) {
  return {"model.family=qwen3", "model.tied=true", "model.vocab=300", "train.steps=10",
          "train.sampled_vocab=" + std::to_string(ids)};
}

TEST(SampledVocab, CandidatesHoldEveryTargetOnceAndInTheEndEveryId) {
  for (const int64_t vocab : {130, 256, 1000}) {
    std::set<int32_t> seen;
    for (uint32_t pass = 0; pass < 100; ++pass) {
      std::vector<int32_t> targets(60);
      for (int i = 0; i < 60; ++i) targets[i] = static_cast<int32_t>(random_u64(1, pass, i) % 50) - 1;
      const Candidates chosen = draw_candidates(targets, vocab, 128, random_u64(2, 0, pass)).value();
      EXPECT_EQ(std::set(chosen.ids.begin(), chosen.ids.end()).size(), 128);
      for (int i = 0; i < 60; ++i)
        EXPECT_EQ(chosen.targets[i] == kNoTarget ? kNoTarget : chosen.ids[chosen.targets[i]], targets[i]);
      seen.insert(chosen.ids.begin(), chosen.ids.end());
    }
    EXPECT_EQ(std::ssize(seen), vocab);
    EXPECT_EQ(*seen.rbegin(), vocab - 1);
  }
  EXPECT_FALSE(draw_candidates(std::vector{1, 2, 3}, 10, 2, 0));
}

TEST(SampledVocab, TheLossIsThatOfTheFullLogitsAmongTheCandidates) {
  const Trial trial(sampling(128));
  const Batch batch = trial.batch();
  const int64_t rows = trial.learner().micro_batch() * trial.config().data.sequence;
  ASSERT_EQ(rows, std::ssize(batch.targets));
  const uint64_t draw = random_u64(key_for(trial.config().run.seed, "sampled vocabulary"), 0, 0);
  const std::vector<int32_t> ids = draw_candidates(batch.targets, 300, 128, draw).value().ids;
  const std::vector<float> logits = trial.learner().logits(batch, 0, rows);
  double sum = 0;
  for (int64_t row = 0; row < rows; ++row) {
    if (batch.targets[row] == kNoTarget) continue;
    double denominator = 0;
    for (const int32_t id : ids) denominator += std::exp(double{logits[row * 300 + id]});
    sum += std::log(denominator) - logits[row * 300 + batch.targets[row]];
  }
  EXPECT_NEAR(trial.pass(batch).loss, sum / static_cast<double>(count_targets(batch)), 1e-5);
}

// Scaling a tensor by 1 + e changes the loss by e times its product with its gradient.
TEST(SampledVocab, GradientsFollowFiniteDifferences) {
  const Trial trial(sampling(128));
  const Pass pass = trial.pass();
  for (const char* name : {"embedding.tokens.weight", "norm.weight"}) {
    const std::vector<float> weight = trial.read(name);
    double expected = 0;
    for (std::size_t i = 0; i < weight.size(); ++i)
      expected += double{weight[i]} * pass.gradients.at(name)[i];
    trial.multiply(name, 1.01F);
    const double above = trial.pass().loss;
    trial.multiply(name, 0.99F / 1.01F);
    const double below = trial.pass().loss;
    trial.multiply(name, 1 / 0.99F);
    EXPECT_NEAR((above - below) / 0.02, expected, 0.01 * std::abs(expected)) << name;
  }
}

TEST(SampledVocab, EveryRecipeAgreesWithFp32) {
  const Settings model = sampling(128) + Settings{"model.init_std=0.1"};  // see tolerances.h
  const Pass exact = Trial(model).pass();
  for (const char* recipe : {"fp8.recipe=delayed", "fp8.recipe=current", "fp8.recipe=blockwise"}) {
    const Pass narrow = Trial(model + Settings{"precision.dtype=bf16", "fp8.enabled=true", recipe}).pass();
    EXPECT_NEAR(narrow.loss, exact.loss, kFp8.loss * exact.loss) << recipe;
    expect_close(narrow.gradients, exact.gradients, kFp8.gradient);
  }
}

TEST(SampledVocab, EvaluationsAndTheLastStepsScoreEveryId) {
  const Settings still = {"optimizer.lr=0", "optimizer.min_lr=0", "train.sampled_until=0.2"};
  const Trial sampled(sampling(128) + still);
  const Trial whole(sampling(0) + still);
  for (int step = 0; step < 4; ++step) {
    const Batch batch = whole.batch(step);
    const float loss = whole.learner().train(batch).loss;
    if (step < 2) {
      EXPECT_LT(sampled.learner().train(batch).loss, loss - 0.3);
    } else {
      EXPECT_EQ(sampled.learner().train(batch).loss, loss);
    }
    EXPECT_EQ(sampled.learner().summed_loss(batch), whole.learner().summed_loss(batch));
  }
}

// Random tokens have too many different targets, from the first pass on.
TEST(SampledVocab, ThePlanHasRoomForAWholeSoftmaxWhileScalesAreMeasured) {
  const Config config = parse_config(
      "{run.device: cpu, data.sequence: 256, train: {batch: 2, sampled_vocab: 128}, fp8.calibrate_steps: 2, "
      "model: {family: qwen3, layers: 1, hidden: 32, heads: 1, ffn: 32, vocab: 4096, tied: true}}",
      "run.yaml", {});
  EXPECT_NEAR(run_benchmark(config, {.steps = 1}, {}).loss, std::log(4096), 0.2);
}

TEST(SampledVocab, ASmallerVocabularyIsScoredWhole) {
  EXPECT_EQ(Trial(sampling(384)).pass().loss, Trial(sampling(0)).pass().loss);
}

TEST(SampledVocab, WhatItCannotServeIsRefused) {
  const auto error = [](const Settings& settings) {
    return input_error_of([&] { const Trial trial(settings); });
  };
  EXPECT_THAT(error(sampling(100)), testing::HasSubstr("a multiple of 128"));
  EXPECT_THAT(error(sampling(128) + Settings{"model.tied=false"}), testing::HasSubstr("a tied head"));
  EXPECT_THAT(error(sampling(128) + Settings{"model.family=t5"}), testing::HasSubstr("needs a decoder"));
}

}  // namespace
}  // namespace quaver::test
