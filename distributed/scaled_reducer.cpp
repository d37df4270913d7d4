#include "distributed/scaled_reducer.h"

#include <algorithm>
#include <utility>

namespace quaver {
namespace {

using Kind = Collective::Kind;

int64_t staged_bytes(DType dtype, int64_t rows, int64_t cols) {
  return round_up(rows * cols * size_of(dtype), Arena::kAlignment);
}

// Cuts a matrix off the front of `room`.
Tensor take(Tensor& room, DType dtype, int64_t rows, int64_t cols) {
  const int64_t bytes = staged_bytes(dtype, rows, cols);
  const Tensor front = room.col_range(0, bytes);
  room = room.col_range(bytes, room.cols - bytes);
  return {front.data, dtype, rows, cols, cols, front.owner};
}

}  // namespace

ScaledReducer::ScaledReducer(const DataLinks& links, int64_t in_flight)
    : links_(links),
      ranks_(links.all().size()),
      hosts_(links.second_stage().size()),
      shard_(links.first_stage().rank() * hosts_ + links.second_stage().rank()),
      widest_round_(round_up(ceil_div(in_flight, ranks_), kPacketBlock)) {}

int64_t ScaledReducer::staging_bytes() const {
  const int64_t sums = hosts_ > 1 ? staged_bytes(DType::bf16, hosts_, widest_round_) : 0;
  return 2 * (staged_bytes(DType::u8, ranks_, packet_bytes(widest_round_)) + sums);
}

std::vector<ScaledReducer::Round> ScaledReducer::rounds_of(
    const std::vector<ScaledGradient>& gradients) const {
  std::vector<Round> rounds;
  int64_t used = widest_round_;
  for (const ScaledGradient& gradient : gradients) {
    for (int64_t first = 0; first < gradient.term.cols;) {
      if (used == widest_round_) {
        rounds.emplace_back();
        used = 0;
      }
      const int64_t size = std::min(gradient.term.cols - first, widest_round_ - used);
      rounds.back().push_back({&gradient, first, size, used});
      first += size;
      used += round_up(size, kPacketBlock);
    }
  }
  return rounds;
}

Tensor ScaledReducer::own_sum(const ScaledGradient& gradient) const {
  return gradient.sum.rows == 1 ? gradient.sum : gradient.sum.row_range(shard_, 1);
}

void ScaledReducer::sum_shards(Device& device, const Round& round, Tensor staging) const {
  const auto exchange = [&](Communicator& link, const Tensor& sent) {
    Tensor received = take(staging, sent.dtype, sent.rows, sent.cols);
    link.run(device, Payload::matrix_gradients,
             {{.kind = Kind::all_to_all, .tensor = sent, .received = received}});
    return received;
  };
  const Tensor packets = take(staging, DType::u8, ranks_, packet_bytes(width_of(round)));
  for (const Stretch& stretch : round)
    device.run(Pack{stretch.of(stretch.gradient->term), stretch.in_packets(packets)});
  const Tensor of_this_host = exchange(links_.first_stage(), packets);

  Tensor of_all_hosts;
  if (hosts_ > 1) {
    const Tensor sums = take(staging, DType::bf16, hosts_, width_of(round));
    for (const Stretch& stretch : round)
      device.run(AddPackets{stretch.in_packets(of_this_host), stretch.in_sums(sums)});
    of_all_hosts = exchange(links_.second_stage(), sums);
  }
  for (const Stretch& stretch : round) {
    device.run(AddPackets{of_all_hosts ? stretch.in_sums(of_all_hosts) : stretch.in_packets(of_this_host),
                          stretch.of(own_sum(*stretch.gradient)), stretch.gradient->accumulate});
  }
}

// A rank takes its own shard from the packet too, so that all have the same bits.
void ScaledReducer::share_sums(Device& device, Round round, Tensor staging) const {
  std::erase_if(round, [](const Stretch& stretch) { return stretch.gradient->sum.rows == 1; });
  if (round.empty()) return;
  int64_t place = 0;
  for (Stretch& stretch : round)
    stretch.place = std::exchange(place, place + round_up(stretch.size, kPacketBlock));
  const Tensor packets = take(staging, DType::u8, ranks_, packet_bytes(width_of(round)));
  for (const Stretch& stretch : round)
    device.run(
        Pack{stretch.of(own_sum(*stretch.gradient)), stretch.in_packets(packets).row_range(shard_, 1)});
  links_.gather_in_stages(device, Payload::matrix_gradients, {{Kind::all_gather, packets}});
  for (const Stretch& stretch : round)
    device.run(AddPackets{stretch.in_packets(packets), stretch.of(stretch.gradient->sum)});
}

void ScaledReducer::reduce(Device& device, const std::vector<ScaledGradient>& gradients,
                           const Tensor& staging) const {
  for (const Round& round : rounds_of(gradients)) {
    sum_shards(device, round, staging);
    share_sums(device, round, staging);
  }
}

}  // namespace quaver
