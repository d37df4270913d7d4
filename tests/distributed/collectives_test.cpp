#include <gmock/gmock.h>

#include <cmath>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/placement.h"
#include "tests/support/on_ranks.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

TEST(Sharding, ANonFiniteGradientOnOneRankSkipsTheStepOnAll) {
  on_ranks(2, [](const World& world) {
    const TempFolder folder;
    const auto file = folder.write("run.yaml", R"(
run: {device: cpu}
model: {layers: 1, hidden: 32, heads: 2}
data: {sequence: 16}
train: {batch: 2}
)");
    for (const std::string level : {"O0", "O2"}) {
      for (const std::string zero : {"0", "1", "2"}) {
        const Config config = load_config(file, {"optimizer.level=" + level, "parallel.zero=" + zero});
        const std::unique_ptr<Dataset> data = random_dataset(config);
        const auto learner = place_learner(config, data->layout(), Purpose::train, world).learner;
        learner->initialize();
        const Batch share = data->training(world.rank(), 1);
        EXPECT_EQ(learner->train(share).skipped, 0);
        const double loss = learner->summed_loss(share);
        for (const Parameter& parameter : learner->model().parameters().all()) {
          for (const float poison : {NAN, INFINITY}) {
            if (world.rank() == 1)
              learner->device().write_floats(parameter.grad.row_range(0, 1).col_range(0, 1), {poison});
            EXPECT_EQ(learner->train(share).skipped, 1) << parameter.name;
          }
        }
        EXPECT_EQ(learner->summed_loss(share), loss);
        EXPECT_EQ(learner->train(share).updates, 2);
      }
    }
  });
}

}  // namespace
}  // namespace quaver::test
