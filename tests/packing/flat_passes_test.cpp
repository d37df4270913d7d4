#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "core/random.h"
#include "engine/config/config_file.h"
#include "engine/training/benchmark.h"
#include "engine/training/evaluation.h"
#include "engine/training/placement.h"
#include "kernels/devices/devices.h"
#include "tests/support/gpu.h"
#include "tests/support/on_ranks.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

using testing::HasSubstr;
using Settings = std::vector<std::string>;

Settings operator+(Settings first, const Settings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Settings all_dropouts() {
  return {"model.dropout=0.2", "model.attention_dropout=0.2", "model.activation_dropout=0.2",
          "model.drop_path=0.2"};
}

Config small_config(const Settings& settings) {
  return parse_config(R"(
run: {device: cpu}
model: {layers: 1, hidden: 16, heads: 2, ffn: 32, init_std: 0.2}
data: {sequence: 24}
train: {batch: 12, micro_batch: 2}
optimizer: {lr: 1e-3, warmup: 0, clip: 0}
precision: {dtype: fp32}
fp8: {enabled: false}
)",
                      "run.yaml", settings);
}

BatchLayout ragged_layout(const Config& config) {
  return {.sequence = config.data.sequence,
          .target_sequence = config.data.target_sequence,
          .predictions = config.data.predictions,
          .padded = config.model.layer.mask != MaskType::causal,
          .isolated = config.data.isolate,
          .ragged = true,
          .ragged_validation = true};
}

// Samples of random tokens, whose first third is a prompt. One of length 0 has no target. Isolated ones hold
// documents of 1, 4, 1, 4, ... tokens.
Batch examples(const BatchLayout& layout, const std::vector<int32_t>& lengths, int64_t first_sample = 0) {
  Batch batch = blank_batch(layout, std::ssize(lengths));
  for (int64_t sample = 0; sample < batch.samples; ++sample) {
    const int32_t length = lengths[sample];
    uint64_t draws = 0;
    const auto below = [&](int64_t end) {
      return static_cast<int32_t>(random_u64(first_sample + sample, 0, draws++) % end);
    };
    for (int32_t place = 0; place < layout.sequence; ++place) {
      const int64_t row = sample * layout.sequence + place;
      batch.tokens[row] = below(200);
      if (layout.predictions > 0) batch.token_types[row] = below(2);
      if (!layout.isolated) continue;
      batch.segments[row] = place / 5 * 2 + int32_t{place % 5 > 0};
      batch.positions[row] = std::max(place % 5 - 1, 0);
    }
    if (layout.padded) batch.lengths[sample] = std::max(length, 1);
    const int64_t width = layout.targets_per_sample();
    const int64_t end = length == 0 || width == layout.sequence ? length : 1 + below(width);
    for (int64_t i = 0; i < end; ++i) {
      if (layout.target_sequence > 0) batch.decoder_tokens[sample * width + i] = below(200);
      if (layout.predictions > 0) batch.predicted[sample * width + i] = below(length);
      if (i >= end / 3) batch.targets[sample * width + i] = below(200);
    }
  }
  return batch;
}

// On three ranks, the first needs two passes and the others one.
std::vector<int32_t> mixed_lengths() { return {24, 23, 17, 16, 1, 1, 0, 2, 9, 1, 15, 3}; }

struct StepResult {
  double loss = 0;
  double evaluated = 0;
  // Of the last step: the elements that this rank updates, by their place in the whole parameter.
  std::map<std::string, std::map<int64_t, float>> gradients;
};

StepResult take_steps(const Settings& settings, const std::vector<int32_t>& lengths, const World& world = {},
                      int steps = 1) {
  const Config config = small_config(settings + Settings{"optimizer.betas=[0, 0.9]"});
  const auto learner = place_learner(config, ragged_layout(config), Purpose::train, world).learner;
  EXPECT_NE(learner->feeder().is_flat(Phase::train), config.train.keep_padding);
  learner->initialize();
  // Adapters start at zero, which would leave half of them without a gradient.
  for (const Parameter& parameter : learner->model().parameters().all()) {
    if (parameter.role == Role::adapter)
      learner->device().write_floats(parameter.master, std::vector(parameter.master.size(), 0.1F));
  }
  learner->weights_changed();

  const World& sharers = learner->mesh().data;
  const int64_t share = std::ssize(lengths) / sharers.size();
  const auto own = lengths.begin() + sharers.rank() * share;
  const Batch batch = examples(learner->layout(), {own, own + share}, sharers.rank() * share);
  StepResult result{.evaluated = sharers.sum(learner->summed_loss(batch), "the test")};
  for (int step = 0; step < steps; ++step) result.loss = learner->train(batch).loss;
  for (const Trained& trained : learner->optimizer()->trained()) {
    const Parameter& parameter = *trained.parameter;
    for (const Part& part : parameter.parts) {
      const auto [top, rows, left, cols] = parameter.kept_piece(part);
      if (rows == 0) continue;
      const std::vector<float> values =
          learner->device().read_floats(parameter.kept_slice(trained.state.at(0).tensor.payload(), part));
      for (int64_t i = 0; i < rows * cols; ++i)
        result.gradients[parameter.name][(part.first + top + i / cols) * parameter.cols + left + i % cols] =
            values[i];
    }
  }
  return result;
}

void expect_same_step(const StepResult& actual, const StepResult& expected, double tolerance = 1e-4) {
  EXPECT_NEAR(actual.loss, expected.loss, tolerance * expected.loss);
  EXPECT_NEAR(actual.evaluated, expected.evaluated, tolerance * expected.evaluated);
  ASSERT_FALSE(actual.gradients.empty());
  for (const auto& [name, values] : actual.gradients) {
    const std::map<int64_t, float>& wanted = expected.gradients.at(name);
    double errors = 0;
    double squares = 0;
    for (const auto& [place, value] : values) {
      errors += std::pow(value - wanted.at(place), 2);
      squares += std::pow(wanted.at(place), 2);
    }
    EXPECT_LE(std::sqrt(errors), tolerance * std::sqrt(squares)) << name;
  }
}

Settings padded() { return {"train.keep_padding=true"}; }

TEST(FlatPasses, GiveThePaddedLossesAndGradients) {
  for (const Settings& settings : std::vector<Settings>{
           {"model.family=gpt"},
           all_dropouts() + Settings{"model.family=gpt", "model.layers=2", "train.head_chunk=16"},
           all_dropouts() + Settings{"model.family=bert"},
           all_dropouts() + Settings{"model.family=t5", "train.recompute=full"},
           {"model.family=t5", "model.mask=causal"},
           {"model.family=qwen3", "model.kv_heads=1", "lora.rank=2", "lora.dropout=0.2"},
           {"model.family=mistral", "model.window=5", "model.attention_dropout=0.2"},
           {"model.family=modernbert", "model.window=4", "model.layers=2"},
           {"model.family=roberta", "model.token_types=2"},
           {"model.family=llama", "data.isolate=true", "model.dropout=0.2"},
           {"model.family=gpt", "data.isolate=true"}}) {
    SCOPED_TRACE(testing::PrintToString(settings));
    expect_same_step(take_steps(settings, mixed_lengths()), take_steps(settings + padded(), mixed_lengths()));
  }
}

TEST(FlatPasses, TakeSingleTokensAndAPassThatIsMostlyEmpty) {
  for (const std::string family : {"gpt", "bert", "t5"}) {
    const Settings settings = all_dropouts() + Settings{"model.family=" + family, "train.micro_batch=12"};
    const std::vector<int32_t> lengths = {1, 0, 1, 1, 0, 0, 3, 0, 0, 0, 0, 1};
    SCOPED_TRACE(family);
    expect_same_step(take_steps(settings, lengths), take_steps(settings + padded(), lengths));
  }
}

TEST(FlatPasses, OnThreeRanksGiveThePaddedStepOfOne) {
  on_ranks(3, [](const World& world) {
    for (const std::string family : {"gpt", "bert", "t5"}) {
      const Settings settings = all_dropouts() + Settings{"model.family=" + family};
      std::vector<int32_t> lengths = mixed_lengths();
      if (family == "bert") std::fill_n(lengths.begin() + 4, 4, 0);  // a rank with nothing to learn
      const StepResult expected = take_steps(settings + padded(), lengths);
      for (const std::string zero : {"1", "2", "3"}) {
        SCOPED_TRACE(testing::Message() << family << " at ZeRO " << zero);
        expect_same_step(take_steps(settings + Settings{"parallel.zero=" + zero}, lengths, world), expected);
      }
      const Settings split =
          settings + Settings{"parallel.tensor=3", "model.hidden=24", "model.heads=3", "model.ffn=48"};
      expect_same_step(take_steps(split, lengths, world), take_steps(split + padded(), lengths, world));
    }
  });
}

// No height here is a multiple of 7, and on 8 ranks the last shards of some matrices are all padding.
void expect_second_step_of_one_rank(const World& world, const std::vector<Settings>& layouts) {
  std::vector<int32_t> lengths(std::size_t{2} * world.size());
  for (int i = 0; i < std::ssize(lengths); ++i) lengths[i] = 24 - i * 5 % 23;
  for (const std::string kind : {"adamw", "muon"}) {
    const Settings settings = {"model.family=qwen3",
                               "model.layers=2",
                               "model.ffn=36",
                               "optimizer.kind=" + kind,
                               "train.micro_batch=1",
                               "parallel.bucket=1024",
                               fmt::format("train.batch={}", lengths.size())};
    const StepResult expected = take_steps(settings + padded(), lengths, {}, 2);
    for (const Settings& layout : layouts) {
      SCOPED_TRACE(testing::PrintToString(settings + layout));
      expect_same_step(take_steps(settings + layout, lengths, world, 2), expected);
    }
  }
}

TEST(FlatPasses, OnSevenRanksGiveThePaddedStepsOfOne) {
  on_ranks(7, [](const World& world) {
    expect_second_step_of_one_rank(
        world, {{"parallel.zero=0"}, {"parallel.zero=1"}, {"parallel.zero=2"}, {"parallel.zero=3"}});
  });
}

TEST(FlatPasses, OnEightRanksGiveThePaddedStepsOfOne) {
  on_ranks(8, [](const World& world) {
    expect_second_step_of_one_rank(world, {{"parallel.zero=1"},
                                           {"parallel.zero=3", "parallel.overlap=false"},
                                           {"parallel.zero=0", "parallel.tensor=2"},
                                           {"parallel.zero=1", "parallel.tensor=2"},
                                           {"parallel.zero=2", "parallel.tensor=2"},
                                           {"parallel.zero=3", "parallel.tensor=2"}});
  });
}

// Scales that are powers of two round all but the smallest values alike, whatever else a pass holds. One
// micro-batch lets the padded run calibrate on every sample too.
TEST(FlatPasses, GiveThePaddedStepInEachFp8Recipe) {
  for (const std::string recipe : {"delayed", "current", "blockwise"}) {
    for (const std::string family : {"llama", "t5"}) {
      SCOPED_TRACE(testing::Message() << family << " " << recipe);
      const Settings settings = {"model.family=" + family,
                                 "precision.dtype=bf16",
                                 "fp8.enabled=true",
                                 "fp8.recipe=" + recipe,
                                 "fp8.scaling_factor_compute_algo=pow2",
                                 "train.micro_batch=12"};
      expect_same_step(take_steps(settings, mixed_lengths()),
                       take_steps(settings + padded(), mixed_lengths()), 0.03);
    }
  }
}

TEST(FlatPasses, KeepAChangeToOneExampleFromTheOthers) {
  for (const std::string family : {"llama", "bert", "t5"}) {
    SCOPED_TRACE(family);
    const Config config = small_config({"model.family=" + family});
    const BatchLayout layout = ragged_layout(config);
    const auto learner = place_learner(config, layout, Purpose::infer).learner;
    learner->initialize();
    const Batch batch = examples(layout, {7, 9, 1, 12});
    Batch changed = batch;
    for (int64_t place = 0; place < 9; ++place) changed.tokens[layout.sequence + place] += 1;
    const auto own_loss = [&](Batch alone) {
      for (int64_t i = 0; i < std::ssize(alone.targets); ++i) {
        if (i / layout.targets_per_sample() != 1) alone.targets[i] = kNoTarget;
      }
      return learner->summed_loss(alone);
    };
    EXPECT_GT(std::abs(own_loss(changed) - own_loss(batch)), 1e-2);
    EXPECT_NEAR(learner->summed_loss(changed) - own_loss(changed),
                learner->summed_loss(batch) - own_loss(batch), 1e-5);
  }
}

Settings on_examples(const TempFolder& folder) {
  std::string lines;
  for (int i = 0; i < 30; ++i) {
    lines += fmt::format(R"({{"prompt": "{}:", "completion": "{}"}})", i, std::string(1 + i % 7, 'a')) + '\n';
  }
  return {"data.train=" + folder.write("examples.jsonl", lines).string(),
          "data.cache=" + (folder.path() / "cache").string(), "data.validation_fraction=0.5",
          "data.sequence=64"};
}

TEST(FlatPasses, AreTheDefaultForExamplesAndDocumentsButNotForPackedText) {
  const TempFolder folder;
  const auto validate = [&](const Settings& settings, bool flat) {
    const Config config = small_config(on_examples(folder) + settings);
    const std::unique_ptr<Dataset> data = open_dataset(config);
    const auto learner = place_learner(config, data->layout(), Purpose::infer).learner;
    EXPECT_EQ(learner->feeder().is_flat(Phase::train), flat);
    EXPECT_EQ(learner->feeder().is_flat(Phase::evaluate), flat);
    learner->initialize();
    return evaluate(*learner, *data, 11);
  };
  std::string text;
  for (int i = 0; i < 40; ++i) text += std::string(3 + i % 9, static_cast<char>('a' + i % 26)) + '\n';
  const Settings prose = {"data.train=" + folder.write("text.txt", text).string()};
  validate(prose, false);
  for (const Settings& settings : std::vector<Settings>{
           {}, {"model.family=t5"}, prose + Settings{"model.family=bert", "data.pack=false"}}) {
    const ValidationLoss flat = validate(settings, true);
    const ValidationLoss expected = validate(settings + padded(), false);
    EXPECT_EQ(flat.tokens, expected.tokens);
    EXPECT_NEAR(flat.loss, expected.loss, 1e-5 * expected.loss);
  }
}

TEST(FlatPasses, AreTimedByTheirRealTokens) {
  const TempFolder folder;
  const Config config = small_config(on_examples(folder));
  const BenchmarkResult result = run_benchmark(config, {.steps = 1, .own_data = true}, {});
  const Batch timed = open_dataset(config)->training(kWarmUpSteps * config.train.batch, config.train.batch);
  ASSERT_GT(timed.padding, timed.unpadded_tokens());
  EXPECT_NEAR(result.tokens_per_s * result.seconds_per_step, static_cast<double>(timed.unpadded_tokens()),
              1e-3);
}

// What a Hopper would run for one step of a model that its fast kernels take.
struct DryStep {
  std::string ops;
  std::string slow;
};

DryStep dry_step(const Settings& settings, const std::vector<int32_t>& lengths, bool ragged) {
  const Config config =
      small_config(Settings{"model.family=llama", "model.hidden=256", "model.heads=4", "model.ffn=256",
                            "model.vocab=384", "data.sequence=2048", "train.batch=4", "train.micro_batch=4",
                            "precision.dtype=bf16", "fp8.enabled=true", "fp8.calibrate=false"} +
                   settings);
  BatchLayout layout = ragged_layout(config);
  layout.ragged = layout.ragged_validation = ragged;
  Learner learner(config, layout, Purpose::train, 4,
                  make_dry_device({.deterministic = config.run.deterministic}));
  const Batch batch = examples(layout, lengths);
  DryStep step;
  for (const OpProfile& op : learner.profile(batch)) step.ops += op.label + '\n';
  for (const SlowPath& path : learner.device().slow_paths([&] { learner.profile(batch); }))
    step.slow += path.op + ": " + path.because + '\n';
  return step;
}

TEST(FlatPasses, RunOnlyRealRowsAndGiveTheHeadOnlyTargets) {
  const DryStep step = dry_step({}, {300, 600, 30, 570}, true);
  EXPECT_THAT(step.ops, HasSubstr("attention 1x4x1536x1536x64"));
  EXPECT_THAT(step.ops, testing::ContainsRegex("1024x384x256.*cross_entropy"));
  EXPECT_EQ(step.slow, "");
}

TEST(FlatPasses, FillFullSamplesUpToATileAndLeaveWholeTilesAlone) {
  EXPECT_THAT(dry_step({}, {2048, 2048, 2048, 2048}, false).ops, HasSubstr("attention 4x4x2048x2048x64"));
  EXPECT_THAT(dry_step({"data.sequence=2000", "model.tied=true", "train.sampled_vocab=256"},
                       {2000, 2000, 2000, 2000}, false)
                  .ops,
              HasSubstr("attention 4x4x2000x2000x64"));
  for (const std::string isolate : {"false", "true"}) {
    const DryStep step =
        dry_step({"data.sequence=2000", "data.isolate=" + isolate}, {2000, 2000, 2000, 2000}, false);
    EXPECT_THAT(step.ops, HasSubstr("attention 1x4x8192x8192x64"));
    EXPECT_EQ(step.slow, "");
  }
}

TEST(FlatPasses, TakeExamplesWithOtherHeadsButLeaveTheirFullSamplesToCudnn) {
  const DryStep step = dry_step({"model.head_dim=256"}, {300, 600, 30, 570}, true);
  EXPECT_THAT(step.ops, HasSubstr("attention 1x4x1536x1536x256"));
  EXPECT_THAT(step.slow, HasSubstr("attention 1x4x1536x1536x256: heads are 256 wide"));
  EXPECT_THAT(dry_step({"model.head_dim=256", "data.sequence=2000"}, {2000, 2000, 2000, 2000}, false).ops,
              HasSubstr("attention 4x4x2000x2000x256"));
}

TEST(FlatPasses, GiveWayToPaddingWhereThatIsFasterAndSaySo) {
  for (const auto& [setting, cause] :
       std::map<std::string, std::string>{{"precision.dtype=fp16", "pass: precision.dtype is not bf16"},
                                          {"run.deterministic=true", "pass: run.deterministic"},
                                          {"train.keep_padding=true", "pass: train.keep_padding"}}) {
    const DryStep step = dry_step({setting}, {300, 600, 30, 570}, true);
    EXPECT_THAT(step.ops, HasSubstr("attention 4x"));
    EXPECT_THAT(step.slow, HasSubstr(cause));
  }
}

TEST(FlatPasses, GrowToASizeThatTheArenaHasRoomFor) {
  const Config config = small_config({"train.micro_batch=4"});
  const BatchLayout layout = ragged_layout(config);
  const std::unique_ptr<Device> device = make_dry_device({.cpu = true});
  Feeder feeder(*device, config, layout, 4);
  std::vector<int64_t> asked;
  const auto has_room = [&](const PassRows& rows) { return asked.emplace_back(rows.tokens) >= 48; };
  for (int step = 0; step < 2; ++step) {
    const std::vector<PassPlan> plans =
        feeder.cut(examples(layout, {3, 4}), Phase::train, std::identity(), has_room);
    EXPECT_EQ(plans.at(0).rows.tokens, 48);
  }
  EXPECT_THAT(asked, testing::ElementsAre(16, 32, 48));
}

// The third step replays the graph of each size.
TEST(FlatPasses, OnTheGpuGiveThePaddedStep) {
  QUAVER_NEED_GPU();
  const std::vector<int32_t> lengths = {256, 255, 129, 128, 1, 1, 0, 2, 200, 64, 65, 3};
  for (const std::string family : {"llama", "gpt", "bert", "t5"}) {
    SCOPED_TRACE(family);
    const Settings settings =
        all_dropouts() + Settings{"model.family=" + family, "run.device=cuda",     "precision.dtype=bf16",
                                  "model.hidden=128",       "model.ffn=256",       "model.init_std=0.05",
                                  "data.sequence=256",      "train.micro_batch=3", "optimizer.lr=1e-6"};
    expect_same_step(take_steps(settings, lengths, {}, 3), take_steps(settings + padded(), lengths, {}, 3),
                     0.05);
    if (family != "llama") continue;
    // Padded, these heads take cuDNN, which draws another mask.
    for (const std::string width : {"96", "256"}) {
      const Settings wide = settings + Settings{"model.head_dim=" + width, "model.attention_dropout=0"};
      expect_same_step(take_steps(wide, lengths, {}, 3), take_steps(wide + padded(), lengths, {}, 3), 0.05);
    }
  }
}

}  // namespace
}  // namespace quaver::test
