#include <cmath>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/placement.h"
#include "tests/support/on_ranks.h"

namespace quaver::test {
namespace {

// The bytes of the amax histories, and of the weights and moments that this rank keeps.
std::vector<std::vector<uint8_t>> state_of(Learner& learner) {
  std::vector<std::vector<uint8_t>> state = {
      learner.device().fetch<uint8_t>(learner.model().scales().history())};
  for (const Trained& trained : learner.optimizer()->trained()) {
    state.push_back(learner.device().fetch<uint8_t>(trained.parameter->master));
    for (const NamedState& named : trained.state)
      state.push_back(learner.device().fetch<uint8_t>(named.tensor.payload()));
  }
  return state;
}

TEST(SkippedStep, OneRanksNonFiniteGradientIsCountedByAllAndLeavesNoTrace) {
  on_ranks(2, [](const World& world) {
    const Config config = parse_config(
        "{run.device: cpu, model: {layers: 1, hidden: 32, heads: 2}, data.sequence: 16, train.batch: 2}",
        "run.yaml");
    const std::unique_ptr<Dataset> data = random_dataset(config);
    const auto learner = place_learner(config, data->layout(), Purpose::train, world).learner;
    learner->initialize();
    const Batch share = data->training(world.rank(), 1);
    learner->train(share);
    const auto before = state_of(*learner);
    const Tensor& gradient = learner->model().parameters().all().front().grad;
    for (const float poison : {NAN, INFINITY}) {
      if (world.rank() == 1)
        learner->device().write_floats(gradient.row_range(0, 1).col_range(0, 1), {poison});
      learner->train(share);
      EXPECT_TRUE(state_of(*learner) == before);
    }
    EXPECT_EQ(learner->state().step, 3);
    EXPECT_EQ(learner->state().skipped_in_a_row, 2);
    learner->train(share);
    EXPECT_FALSE(state_of(*learner) == before);
  });
}

}  // namespace
}  // namespace quaver::test
