#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <set>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/placement.h"
#include "engine/training/slow_paths.h"
#include "tests/support/on_ranks.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

// Calls `body` on two ranks that share a small model, at an ordinary level and a narrow one.
void with_split_learners(const std::function<void(Learner&, const Batch&)>& body) {
  on_ranks(2, [&](const World& world) {
    const TempFolder folder;
    const auto file = folder.write("run.yaml", R"(
run: {device: cpu}
model: {layers: 1, hidden: 32, heads: 2, tied: false}
data: {sequence: 16}
train: {batch: 1}
parallel: {tensor: 2}
)");
    for (const std::string level : {"O0", "O2"}) {
      SCOPED_TRACE(level);
      const Config config = load_config(file, {"optimizer.level=" + level});
      const std::unique_ptr<Dataset> data = random_dataset(config);
      const auto learner = place_learner(config, data->layout(), Purpose::train, world).learner;
      learner->initialize();
      body(*learner, data->training(0, 1));
    }
  });
}

void set_first_gradient_on_rank_one(Learner& learner, const Parameter& parameter, float value) {
  if (learner.world().rank() == 1)
    learner.device().write_floats(parameter.grad.row_range(0, 1).col_range(0, 1), {value});
}

// GPUs add in different orders, which the CPU has to be made to imitate.
TEST(TensorGroup, WholeParametersKeepTheSameBitsOnRanksWhoseGradientsDiffer) {
  with_split_learners([](Learner& learner, const Batch& batch) {
    const std::deque<Parameter>& parameters = learner.model().parameters().all();
    for (int step = 0; step < 3; ++step) {
      for (const Parameter& parameter : parameters) set_first_gradient_on_rank_one(learner, parameter, 1);
      EXPECT_EQ(learner.train(batch).skipped, 0);
    }
    for (const Parameter& parameter : parameters) {
      const std::vector<char> bytes = learner.device().fetch<char>(parameter.master);
      const std::string own(bytes.begin(), bytes.end());
      const bool same = learner.world().broadcast(own, "the test") == own;
      EXPECT_EQ(same, !parameter.placement.split || learner.world().leads()) << parameter.name;
    }
  });
}

TEST(TensorGroup, ANonFiniteGradientInOnePieceSkipsTheStepOnAllRanks) {
  with_split_learners([](Learner& learner, const Batch& batch) {
    EXPECT_EQ(learner.train(batch).skipped, 0);
    const double loss = learner.summed_loss(batch);
    int pieces = 0;
    for (const Parameter& parameter : learner.model().parameters().all()) {
      if (!parameter.placement.split) continue;
      set_first_gradient_on_rank_one(learner, parameter, ++pieces % 2 == 0 ? NAN : INFINITY);
      EXPECT_EQ(learner.train(batch).skipped, 1) << parameter.name;
    }
    EXPECT_EQ(pieces, 8);  // the table, the head, four matrices, and the biases of QKV and up
    EXPECT_EQ(learner.summed_loss(batch), loss);
    EXPECT_EQ(learner.train(batch).updates, 2);
  });
}

using SplitSettings = std::vector<std::string>;

// Four ranks divide neither its vocabulary nor the 14 rows of its passes, and two of them start within a
// sample.
Config ragged_config(const SplitSettings& settings) {
  return parse_config(R"(
run: {device: cpu}
model: {layers: 1, hidden: 32, heads: 4, head_dim: 16, ffn: 64, vocab: 301, init_std: 0.1, dropout: 0.1, drop_path: 0.2}
data: {sequence: 7}
train: {batch: 4, micro_batch: 2}
optimizer: {lr: 1e-3, warmup: 0, clip: 0}
precision: {dtype: fp32}
fp8: {enabled: false}
parallel: {tensor: 4}
)",
                      "run.yaml", settings);
}

struct TwoSteps {
  struct Moment {
    Piece piece;
    std::vector<float> values;
  };
  std::map<std::string, Moment> moments;  // the first ones, by part: a mean of the two gradients
  std::vector<float> losses;              // of each step, and of an evaluation
  std::vector<float> logits;
};

TwoSteps take_two_steps(Config config, const World& world) {
  config.parallel.tensor = world.size();
  const std::unique_ptr<Dataset> data = random_dataset(config);
  const auto learner = place_learner(config, data->layout(), Purpose::train, world).learner;
  learner->initialize();
  const Batch batch = data->training(0, config.train.batch);
  TwoSteps result{.logits = learner->logits(batch, 0)};
  for (int step = 0; step < 2; ++step) result.losses.push_back(learner->train(batch).loss);
  result.losses.push_back(static_cast<float>(learner->summed_loss(batch)));
  for (const Trained& trained : learner->optimizer()->trained()) {
    const Parameter& parameter = *trained.parameter;
    const ScalingTensor& moment = trained.state.at(0).tensor;
    for (const Part& part : parameter.parts) {
      const ScalingTensor own(parameter.slice(moment.payload(), part), moment.meta());
      result.moments[part.name] = {parameter.piece_of(part), own.values(learner->device())};
    }
  }
  return result;
}

// As a share of the length of `expected`. Two that are zero are the same.
double relative_distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double differences = 0;
  double squares = 1e-30;
  EXPECT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    differences += std::pow(actual.at(i) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(differences / squares);
}

void expect_steps_of_one_rank(const World& world, const SplitSettings& settings, double tolerance) {
  SCOPED_TRACE(testing::PrintToString(settings));
  const TwoSteps expected = take_two_steps(ragged_config(settings), {});
  const TwoSteps actual = take_two_steps(ragged_config(settings), world);
  for (std::size_t i = 0; i < expected.losses.size(); ++i)
    EXPECT_NEAR(actual.losses[i], expected.losses[i], tolerance * expected.losses[i]);
  EXPECT_LE(relative_distance(actual.logits, expected.logits), tolerance);
  EXPECT_EQ(actual.moments.size(), expected.moments.size());
  for (const auto& [name, own] : actual.moments) {
    if (name.ends_with(".k.bias")) continue;  // a softmax ignores it, so its gradient is only rounding
    const TwoSteps::Moment& whole = expected.moments.at(name);
    const auto [top, rows, left, cols] = own.piece;
    std::vector<float> same_piece(rows * cols);
    for (int64_t i = 0; i < rows * cols; ++i)
      same_piece[i] = whole.values.at((top + i / cols) * whole.piece.cols + left + i % cols);
    EXPECT_LE(relative_distance(own.values, same_piece), tolerance) << name;
  }
}

TEST(TensorGroup, EachGradientIsThatOfOneRankWhereNothingDivides) {
  on_ranks(4, [](const World& world) {
    for (const SplitSettings& settings : std::vector<SplitSettings>{
             {"model.family=gpt"},
             {"model.family=gpt", "model.residual_post_norm=true", "train.recompute=full"},
             {"model.family=gpt", "data.sequence=5", "train.micro_batch=1"},  // the last rank has no row
             {"model.family=gpt", "model.vocab=3"},                           // and here no token
             {"model.family=gpt", "model.tied=true", "train.sampled_vocab=128"},
             {"model.family=llama", "model.tied=false", "data.sequence=20", "train.head_chunk=16"},
             {"model.family=llama", "lora.rank=4", "lora.dropout=0.1", "lora.embeddings=true"},
             {"model.family=bert", "model.layers=2"},
             {"model.family=bert", "model.task=tag", "data.sequence=5", "train.micro_batch=1"},
             {"model.family=gemma3", "model.kv_heads=4", "train.recompute=selective"},
             {"model.family=olmo2"},
             {"model.family=gpt_neox"},
             {"model.family=t5", "data.sequence=15", "model.decoder_layers=2"}})
      expect_steps_of_one_rank(world, settings, 1e-4);
  });
}

// With FP32 between the GEMMs, the ranks cast nearly every value as one rank does.
TEST(TensorGroup, EachGradientIsThatOfOneRankHoweverRowsTravel) {
  on_ranks(4, [](const World& world) {
    for (SplitSettings settings : std::vector<SplitSettings>{
             {"model.family=gpt"},
             {"model.family=bert", "fp8.recipe=current"},
             {"model.family=llama", "train.recompute=full", "fp8.calibrate_steps=1"},
             {"model.family=llama", "fp8.override_linear_precision=[false, false, true]"},
             {"model.family=llama", "fp8.override_linear_precision=[true, false, false]"},
             {"model.family=llama", "lora.rank=4"},
             {"model.family=t5", "lora.rank=4", "lora.targets=[k, o, down]", "train.recompute=full"},
             {"model.family=gpt", "model.freeze=*.attention.*"}}) {
      settings.emplace_back("fp8.enabled=true");
      expect_steps_of_one_rank(world, settings, 0.02);
    }
  });
}

TEST(TensorGroup, WhatTravelsOrIsCopiedBeyondTheUsualIsASlowPath) {
  const auto kernels_with = [](SplitSettings settings) {
    settings.insert(settings.begin(), {"fp8.enabled=true", "data.sequence=8"});
    const Config config = ragged_config(settings);
    std::set<std::string> kernels;
    for (const SlowPath& path :
         find_slow_paths(config, random_dataset(config)->layout(), 2, World::projected(0, 4)))
      kernels.insert(path.kernel);
    return kernels;
  };
  const std::set<std::string> usual = kernels_with({});
  for (const auto& [setting, kernel] :
       std::map<std::string, std::string>{{"data.sequence=7", "padded_rows"},
                                          {"fp8.recipe=blockwise", "wide_gather"},
                                          {"model.family=olmo2", "whole_sum"},
                                          {"model.family=bert", "whole_sum"},
                                          {"model.vocab=3", "whole_vocabulary"}}) {
    EXPECT_FALSE(usual.contains(kernel)) << kernel;
    EXPECT_TRUE(kernels_with({setting}).contains(kernel)) << setting;
  }
}

}  // namespace
}  // namespace quaver::test
