#include "distributed/stand_in.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "kernels/devices/devices.h"
#include "kernels/math/scaled.h"
#include "tests/support/gpu.h"

namespace quaver::test {
namespace {

constexpr int64_t kBillion = 1'000'000'000;

Collective call_of(Collective::Kind kind, int64_t bytes, int peer = 0) {
  return {kind, {.dtype = DType::u8, .rows = 1, .cols = bytes}, peer};
}

double modelled_ms(const World& group, const std::vector<Collective>& calls, const LinkModel& links = {}) {
  return 1e3 * link_use(links, group, calls).seconds;
}

// The figures were computed by hand for 10^9 elements, without latency, which a thousand times as many hide.
TEST(LinkModels, GiveTheTimesThatWereComputedByHand) {
  using enum Collective::Kind;
  constexpr int64_t kElements = 1000 * kBillion;
  const int64_t packets = packet_bytes(kElements);
  const World host = World::projected(0, 8);
  const World cluster = World::projected(0, 64);
  const auto ms = [](const World& group, const Collective& call) {
    return modelled_ms(group, {call}) / 1000;
  };
  constexpr double kRounding = 0.05;
  EXPECT_NEAR(ms(host, call_of(reduce, 4 * kElements)), 10.8, kRounding);
  EXPECT_NEAR(ms(cluster, call_of(reduce, 4 * kElements)), 11.1, kRounding);
  EXPECT_NEAR(ms(host, call_of(send, packets, 1)), 19.0, kRounding);
  EXPECT_NEAR(ms(cluster, call_of(send, packets / 64, 1)) + ms(cluster, call_of(receive, kElements / 64, 1)),
              36.6, 2 * kRounding);
  EXPECT_NEAR(ms(host, call_of(reduce_scatter, 4 * kElements)), 9.5, kRounding);
  EXPECT_NEAR(ms(cluster, call_of(reduce_scatter, 4 * kElements)), 10.9, kRounding);
  EXPECT_NEAR(ms(host, call_of(reduce_scatter, 2 * kElements)), 4.7, kRounding);
  EXPECT_NEAR(ms(cluster, call_of(all_gather, 2 * kElements)), 5.5, kRounding);
  EXPECT_NEAR(ms(host, call_of(all_to_all, packets)), 2.4, kRounding);
  EXPECT_NEAR(ms(cluster, call_of(all_to_all, packets)), 18.3, kRounding);
  EXPECT_NEAR(ms(cluster.group(8, 1), call_of(all_to_all, packets)) +
                  ms(cluster.group(8, 8), call_of(reduce_scatter, 2 * kElements / 8)),
              7.0, 2 * kRounding);
}

TEST(LinkModels, GiveSmallCallsThePublishedLatencies) {
  using enum Collective::Kind;
  const World host = World::projected(3, 8);
  EXPECT_NEAR(modelled_ms(host, {call_of(all_gather, 8)}), 0.040, 1e-4);
  EXPECT_NEAR(modelled_ms(host, {call_of(all_gather, 8), call_of(all_gather, 8)}), 0.040, 1e-4);
  EXPECT_NEAR(modelled_ms(World::projected(0, 512), {call_of(all_gather, 512)}), 2.4, 0.05);
  constexpr int64_t kBytes = 64 << 20;
  const double bus_rate = 2 * 7.0 / 8 * kBytes / (modelled_ms(host, {call_of(all_reduce, kBytes)}) / 1e3);
  EXPECT_NEAR(bus_rate / 480e9, 0.72, 0.005);
}

TEST(LinkModels, AreSlowerWithLessBandwidthOrFewerMultiprocessors) {
  using enum Collective::Kind;
  for (const auto& [kind, ranks, sms] :
       {std::tuple{all_gather, 8, 24}, {all_reduce, 8, 24}, {all_gather, 16, 16}, {all_to_all, 16, 32}}) {
    const World group = World::projected(0, ranks);
    const std::vector<Collective> calls = {call_of(kind, 1024 * kBillion)};
    const double full = modelled_ms(group, calls);
    EXPECT_EQ(link_use({}, group, calls).sms, sms);
    EXPECT_NEAR(modelled_ms(group, calls, LinkModel().at_bandwidth(0.5)) / full, 2, 1e-3);
    EXPECT_EQ(link_use({.most_sms = 8}, group, calls).sms, 8);
    EXPECT_NEAR(modelled_ms(group, calls, {.most_sms = 8}) / full, sms / 8.0, 1e-3);
  }
}

// Rank 1 of 3, on pieces of `length` values.
void expect_usual_values(Device& device, int64_t length) {
  using enum Collective::Kind;
  const auto stand_in = connect_stand_ins({}, 0)(World::projected(1, 3), device);
  std::vector<float> values(3 * length);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  std::vector<float> own_thrice;
  for (int rank = 0; rank < 3; ++rank)
    own_thrice.insert(own_thrice.end(), &values[length], &values[2 * length]);
  const auto filled = [&] {
    Tensor tensor = device.allocate(DType::bf16, 3, length);
    device.write_floats(tensor, values);
    return tensor;
  };
  const Tensor summed = filled();
  const Tensor gathered = filled();
  const Tensor exchanged = filled();
  const Tensor broadcast_here = device.zeros(DType::bf16, 3, length);
  const Tensor landed = device.zeros(DType::bf16, 3, length);
  const auto run = device.record([&] {
    stand_in->run(device, Payload::weights,
                  {{all_reduce, summed},
                   {reduce_scatter, summed},
                   {broadcast, summed, 1},
                   {all_gather, gathered},
                   {.kind = all_gather, .tensor = landed, .source = summed.row_range(1, 1)},
                   {.kind = all_to_all, .tensor = summed, .received = exchanged},
                   {broadcast, broadcast_here, 0}});
  });
  for (int time = 0; time < 2; ++time) {  // on a GPU the second is a graph's
    device.write_floats(gathered, values);
    run();
    EXPECT_TRUE(device.read_floats(summed) == values);
    EXPECT_TRUE(device.read_floats(gathered) == own_thrice);
    EXPECT_TRUE(device.read_floats(landed) == own_thrice);
    EXPECT_TRUE(device.read_floats(exchanged) == own_thrice);
  }
  const std::vector<float> noise = device.read_floats(broadcast_here);
  EXPECT_NEAR(std::sqrt(std::inner_product(noise.begin(), noise.end(), noise.begin(), 0.0) / (3.0 * length)),
              0x1p-16, 0x1p-20);
  EXPECT_NE(noise.back(), 0);
}

void expect_usual_values(Device& device) {
  device.reserve(8 << 20);
  for (const int64_t length : {1001, 1002, 70'000}) expect_usual_values(device, length);
}

TEST(StandIns, FillWhatIsReceivedAndLeaveTheRest) { expect_usual_values(*make_cpu_device()); }

TEST(GpuStandIns, FillWhatIsReceivedAndLeaveTheRest) {
  QUAVER_NEED_GPU();
  expect_usual_values(*make_cuda_device());
}

}  // namespace
}  // namespace quaver::test
