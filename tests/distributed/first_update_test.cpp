#include <gmock/gmock.h>

#include <map>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/placement.h"
#include "tests/support/on_ranks.h"

namespace quaver::test {
namespace {

// What one step did to the rows of a part that this rank keeps.
struct FirstUpdate {
  Piece piece;
  std::vector<float> gradient;  // times 1 - beta1, from the first moment
  std::vector<float> movement;
};

std::map<std::string, FirstUpdate> first_updates(const Config& config, const World& world) {
  const std::unique_ptr<Dataset> data = random_dataset(config);
  const auto learner = place_learner(config, data->layout(), Purpose::train, world).learner;
  Device& device = learner->device();
  learner->initialize();
  std::map<std::string, FirstUpdate> updates;
  const auto for_each_part = [&](const auto& body) {
    for (const Trained& trained : learner->optimizer()->trained()) {
      const Parameter& parameter = *trained.parameter;
      const ScalingTensor& moment = trained.state.at(0).tensor;
      for (const Part& part : parameter.parts) {
        if (parameter.kept_piece(part).rows == 0) continue;
        updates[part.name].piece = parameter.kept_piece(part);
        body(updates[part.name], device.read_floats(parameter.kept_slice(parameter.master, part)),
             ScalingTensor(parameter.kept_slice(moment.payload(), part), moment.meta()));
      }
    }
  };
  for_each_part([](FirstUpdate& update, const std::vector<float>& weights, const ScalingTensor&) {
    update.movement = weights;
  });
  const World& groups = learner->mesh().data;
  const int64_t share = config.train.batch / groups.size();
  EXPECT_EQ(learner->train(data->training(groups.rank() * share, share)).skipped, 0);
  for_each_part([&](FirstUpdate& update, const std::vector<float>& weights, const ScalingTensor& moment) {
    for (std::size_t i = 0; i < weights.size(); ++i) update.movement[i] = weights[i] - update.movement[i];
    update.gradient = moment.values(device);
  });
  return updates;
}

// The factor that takes the same piece of `whole` nearest to `own`.
double slope_against(const std::vector<float>& own, const Piece& piece, const std::vector<float>& whole,
                     int64_t cols) {
  double products = 0;
  double squares = 0;
  for (int64_t i = 0; i < std::ssize(own); ++i) {
    const double value =
        whole.at((piece.first_row + i / piece.cols) * cols + piece.first_col + i % piece.cols);
    products += own[i] * value;
    squares += value * value;
  }
  // No position may reach a shard of T5's relative bias.
  if (squares == 0) return std::ranges::count(own, 0) == std::ssize(own) ? 1 : INFINITY;
  return products / squares;
}

// A loss and a norm hardly notice one small tensor whose gradient is lost, counted twice or sent to the wrong
// place. Its slope does, while roundings that differ between the layouts average out in it.
TEST(FirstUpdate, OfEachTensorInFp8IsThatOfOneRank) {
  on_ranks(4, [](const World& world) {
    using Settings = std::vector<std::string>;
    for (const Settings& settings : std::vector<Settings>{
             {"parallel.zero=1"},
             {"parallel.zero=0", "optimizer.level=O2", "model.family=llama"},
             {"parallel.zero=2", "optimizer.level=O1", "fp8.recipe=current", "model.family=bert"},
             {"parallel.zero=3", "optimizer.level=O3", "fp8.recipe=blockwise", "model.family=t5"},
             {"parallel.zero=0", "optimizer.level=O1", "parallel.ranks_per_host=2"},
             {"parallel.zero=1", "optimizer.level=O2", "parallel.ranks_per_host=2"},
             {"parallel.zero=3", "optimizer.level=O3", "parallel.ranks_per_host=2"},
             {"parallel.zero=1", "parallel.tensor=2", "optimizer.level=O2"},
             {"parallel.zero=3", "parallel.tensor=2", "optimizer.level=O1", "model.family=llama"}}) {
      SCOPED_TRACE(testing::PrintToString(settings));
      const Config config = parse_config(R"(
run: {device: cpu}
model: {layers: 1, hidden: 64, heads: 2, ffn: 64, tied: false}
data: {sequence: 32}
train: {batch: 4, micro_batch: 1}
optimizer: {lr: 1e-2, warmup: 0, weight_decay: 0, clip: 0}
parallel: {bucket: 4096}
)",
                                         "run.yaml", settings);
      const std::map<std::string, FirstUpdate> expected = first_updates(config, {});
      const std::map<std::string, FirstUpdate> actual = first_updates(config, world);
      EXPECT_GE(world.sum(actual.size(), "the test"), expected.size());
      for (const auto& [name, own] : actual) {
        if (name.ends_with(".k.bias")) continue;  // a softmax ignores it, so its gradient is only rounding
        const FirstUpdate& whole = expected.at(name);
        const int64_t cols = whole.piece.cols;
        EXPECT_NEAR(slope_against(own.gradient, own.piece, whole.gradient, cols), 1, 0.04) << name;
        // Adam's first step is a sign, and one flip among the 32 values of a split bias takes 6%.
        EXPECT_NEAR(slope_against(own.movement, own.piece, whole.movement, cols), 1, 0.15) << name;
      }
    }
  });
}

}  // namespace
}  // namespace quaver::test
