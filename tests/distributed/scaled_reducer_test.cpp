#include "distributed/scaled_reducer.h"

#include <gmock/gmock.h>

#include <cmath>

#include "kernels/devices/devices.h"
#include "tests/support/on_ranks.h"

namespace quaver::test {
namespace {

using Floats = std::vector<float>;
using testing::Each;

constexpr int kReducers = 4;
constexpr int64_t kShardSize = 2256;  // two rounds, and a short block

enum class Summing : uint8_t { for_all, by_shard, onto_ones };

// Reduces the terms as one bucket.
std::vector<Floats> reduce(Device& device, const DataLinks& links, Summing summing,
                           const std::vector<Floats>& terms) {
  std::vector<ScaledGradient> gradients;
  for (const Floats& values : terms) {
    const Tensor term = device.allocate(DType::bf16, kReducers, std::ssize(values) / kReducers);
    device.write_floats(term, values);
    const Tensor shard = device.allocate(DType::bf16, 1, term.cols);
    device.write_floats(shard, Floats(term.cols, 1));
    gradients.push_back({term, summing == Summing::for_all ? term : shard, summing == Summing::onto_ones});
  }
  const ScaledReducer reducer(links, 8192);
  reducer.reduce(device, gradients, device.allocate(DType::u8, 1, reducer.staging_bytes()));
  std::vector<Floats> sums;
  sums.reserve(gradients.size());
  for (const ScaledGradient& gradient : gradients) sums.push_back(device.read_floats(gradient.sum));
  return sums;
}

TEST(ScaledReducer, SumsWithoutSaturatingOnOneHostOrSeveral) {
  on_ranks(kReducers, [](const World& world) {
    const std::unique_ptr<Device> device = make_cpu_device();
    device->reserve(1 << 20);
    // E4M3 holds these and their fourfold sums exactly.
    Floats ramp(kReducers * kShardSize);
    Floats fourfold(ramp.size());
    for (int i = 0; i < std::ssize(ramp); ++i) {
      ramp[i] = std::ldexp(static_cast<float>(i % 13 - 6), -40);
      fourfold[i] = 4 * ramp[i];
    }
    const Floats ones(ramp.size(), 1);
    Floats overflowed = ones;
    if (world.rank() == 2) overflowed[kShardSize + 5] = INFINITY;
    const Floats uneven(64, std::array{0.5F, 0.25F, -0.125F, 1.0F}.at(world.rank()));

    for (const int host_size : {4, 2, 1}) {
      SCOPED_TRACE(host_size);
      const Mesh mesh(world, 1, host_size);
      const DataLinks links(
          mesh, *device, [](const World& group, Device&) { return make_mpi_communicator(group); }, true);
      const std::vector<Floats> whole =
          reduce(*device, links, Summing::for_all, {ones, uneven, ramp, overflowed});
      EXPECT_THAT(whole[0], Each(4)) << "a sum of FP8 codes saturates";
      EXPECT_THAT(whole[1], Each(1.625F));
      EXPECT_EQ(whole[2], fourfold);
      EXPECT_FALSE(std::isfinite(whole[3][kShardSize + 5]));

      const int shard = DataLinks::staged_shard(mesh);
      const auto own = fourfold.begin() + shard * kShardSize;
      const std::vector<Floats> shards =
          reduce(*device, links, Summing::by_shard, {uneven, ramp, overflowed});
      EXPECT_THAT(shards[0], Each(1.625F));
      EXPECT_EQ(shards[1], Floats(own, own + kShardSize));
      EXPECT_EQ(std::isfinite(shards[2][5]), shard != 1);
      EXPECT_THAT(reduce(*device, links, Summing::onto_ones, {ones})[0], Each(5));
    }
  });
}

}  // namespace
}  // namespace quaver::test
