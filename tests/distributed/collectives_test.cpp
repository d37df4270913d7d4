#include <gmock/gmock.h>

#include <cmath>

#include "engine/config/config_file.h"
#include "engine/data/dataset.h"
#include "engine/training/placement.h"
#include "kernels/devices/devices.h"
#include "tests/support/on_ranks.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

using testing::Each;

TEST(ScaledReducer, SumsWithoutSaturatingAndKeepsSmallBlocksAndInfinities) {
  on_ranks(4, [](const World& world) {
    const std::unique_ptr<Device> device = make_cpu_device();
    device->reserve(1 << 20);
    const std::unique_ptr<Communicator> communicator = make_mpi_communicator(world);
    const ScaledReducer reducer(*device, *communicator, 1024);
    constexpr int64_t kSize = 9000;  // three buckets, a short block, and a rank with no run
    const auto row_of = [&](const std::vector<float>& values) {
      Tensor row = device->allocate(DType::bf16, 1, kSize);
      device->write_floats(row, values);
      return row;
    };
    const auto filled = [&](float value) { return row_of(std::vector<float>(kSize, value)); };

    const Tensor agreeing = filled(1);
    reducer.all_reduce(agreeing);
    EXPECT_THAT(device->read_floats(agreeing), Each(4));

    const Tensor total = filled(10);
    reducer.reduce(filled(std::array{0.5F, 0.25F, -0.125F, 1.0F}.at(world.rank())), 2, total);
    EXPECT_THAT(device->read_floats(total), Each(world.rank() == 2 ? 11.625F : 10));

    std::vector<float> values(kSize, 0x1p-40F);
    values[0] = 0x1p20F;
    if (world.rank() == 3) values[5000] = INFINITY;
    const Tensor uneven = row_of(values);
    reducer.all_reduce(uneven);
    values = device->read_floats(uneven);
    EXPECT_EQ(values[0], 0x1p22F);
    EXPECT_EQ(values[1024], 0x1p-38F);
    EXPECT_TRUE(std::isnan(values[5000]));
  });
}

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
      for (const std::string zero : {"0", "1"}) {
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
