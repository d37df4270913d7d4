#include <gmock/gmock.h>

#include <cmath>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/placement.h"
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
    EXPECT_EQ(pieces, 6);  // four matrices, and the biases of QKV and up
    EXPECT_EQ(learner.summed_loss(batch), loss);
    EXPECT_EQ(learner.train(batch).updates, 2);
  });
}

}  // namespace
}  // namespace quaver::test
