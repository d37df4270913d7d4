#include "distributed/scaled_reducer.h"

#include <gmock/gmock.h>

#include <cmath>

#include "kernels/devices/devices.h"
#include "tests/support/on_ranks.h"

namespace quaver::test {
namespace {

using Floats = std::vector<float>;
using Summers = ScaledReducer::Summers;
using testing::Each;

constexpr int64_t kSize = 9000;  // several rounds, a short block, and a rank with no share of the last

// Reduces the terms as one bucket. Only readers get payloads.
std::vector<ScalingTensor> reduce(Device& device, Communicator& communicator, Summers summers, int reader,
                                  const std::vector<Floats>& terms) {
  const MetaTable metas(device, std::ssize(terms));
  const bool reads = reader == kEveryRank || reader == communicator.world().rank();
  std::vector<ScaledGradient> gradients;
  std::vector<ScalingTensor> sums;
  for (const Floats& term : terms) {
    const Tensor local = device.allocate(DType::bf16, 1, std::ssize(term));
    device.write_floats(local, term);
    sums.emplace_back(reads ? device.zeros(DType::e4m3, 1, local.cols) : Tensor{},
                      metas.at(std::ssize(sums), DType::e4m3));
    gradients.push_back({local, sums.back(), reader});
  }
  const ScaledReducer reducer(communicator, summers, 8192, metas);
  reducer.reduce(device, gradients, device.allocate(DType::u8, 1, reducer.staging_bytes()));
  return sums;
}

TEST(ScaledReducer, SumsWithoutSaturatingUnderOneAgreedScale) {
  on_ranks(4, [](const World& world) {
    const std::unique_ptr<Device> device = make_cpu_device();
    device->reserve(1 << 20);
    const std::unique_ptr<Communicator> communicator = make_mpi_communicator(world);
    // E4M3 holds these and their fourfold sums exactly. One rank alone sums the largest.
    Floats ramp(kSize);
    for (int64_t i = 0; i < kSize; ++i) ramp[i] = std::ldexp(static_cast<float>(i % 13 - 6), -40);
    ramp[5000] = 0x1p-30F;
    Floats overflowed(kSize, 1);
    if (world.rank() == 2) overflowed[5000] = INFINITY;
    const float uneven = std::array{0.5F, 0.25F, -0.125F, 1.0F}.at(world.rank());

    for (const auto& [summers, reader] :
         {std::pair{Summers::all_ranks, kEveryRank}, {Summers::all_ranks, 2}, {Summers::reader, 2}}) {
      const std::vector<ScalingTensor> sums = reduce(
          *device, *communicator, summers, reader, {Floats(kSize, 1), Floats(48, uneven), ramp, overflowed});
      if (summers == Summers::all_ranks) {
        EXPECT_EQ(sums[2].meta().read(*device).scale, 0x1p36F);
      }
      if (!sums[0]) continue;
      for (const ScalingTensor& sum : sums) sum.divide(*device, 4);
      EXPECT_THAT(sums[0].values(*device), Each(1)) << "a sum of FP8 codes saturates, and gives 0.875";
      EXPECT_THAT(sums[1].values(*device), Each(0.40625F));
      EXPECT_EQ(sums[2].values(*device), ramp);
      EXPECT_FALSE(sums[2].has_inf_or_nan(*device));
      EXPECT_TRUE(sums[3].has_inf_or_nan(*device));
      const Tensor total = device->zeros(DType::bf16, 1, kSize);
      sums[3].add_to(*device, total);
      EXPECT_TRUE(std::isnan(device->read_floats(total)[5000])) << "a sum over micro-batches must know too";
    }
  });
}

}  // namespace
}  // namespace quaver::test
