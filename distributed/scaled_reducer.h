#pragma once

#include "distributed/data_links.h"

namespace quaver {

// One gradient on its way through the reducer, in FP32 or BF16.
struct ScaledGradient {
  Tensor term;  // this rank's: [ranks, D], a row for each shard
  Tensor sum;   // gets the sum of this rank's shard, [1, D], or of all. It may lie in the term.
  bool accumulate = false;
};

// Sums gradients over ranks at one byte an element inside a host. A partial sum is never rounded to FP8, and
// none saturates.
//   1. Each rank packs its term, and one all-to-all takes each packet to the rank of this host that has the
//      place of the shard's. That one sums them in FP32.
//   2. Those sums go to the shards' ranks in BF16, by one all-to-all between hosts, and are summed in FP32.
//   3. If all ranks want all of a sum, they pack their shards and gather them.
class ScaledReducer {
 public:
  // About `in_flight` elements travel in one call.
  ScaledReducer(const DataLinks& links, int64_t in_flight);

  int64_t staging_bytes() const;
  // Its ops may go to the side queue. The sums do not depend on which gradients travel together.
  void reduce(Device& device, const std::vector<ScaledGradient>& gradients, const Tensor& staging) const;

 private:
  // Columns of a gradient, which start a block of its packets, and their place among those of a round.
  struct Stretch {
    const ScaledGradient* gradient;
    int64_t first, size, place;

    Tensor of(const Tensor& values) const { return values.col_range(first, size); }
    Tensor in_packets(const Tensor& packets) const {
      return packets.col_range(packet_bytes(place), packet_bytes(size));
    }
    Tensor in_sums(const Tensor& sums) const { return sums.col_range(place, size); }
  };
  using Round = std::vector<Stretch>;  // what the staging memory holds at once

  static int64_t width_of(const Round& round) {
    return round.back().place + round_up(round.back().size, kPacketBlock);
  }
  std::vector<Round> rounds_of(const std::vector<ScaledGradient>& gradients) const;
  Tensor own_sum(const ScaledGradient& gradient) const;
  void sum_shards(Device& device, const Round& round, Tensor staging) const;
  void share_sums(Device& device, Round round, Tensor staging) const;

  const DataLinks& links_;
  int ranks_;
  int hosts_;
  int shard_;
  int64_t widest_round_;
};

}  // namespace quaver
