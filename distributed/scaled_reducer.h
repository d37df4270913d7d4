#pragma once

#include "distributed/communicator.h"
#include "params/store.h"

namespace quaver {

// One gradient on its way through the reducer. Both tensors are dense rows.
struct ScaledGradient {
  Tensor local;           // this rank's term, in FP32 or BF16; it is overwritten
  ScalingTensor reduced;  // the sum in E4M3. Its meta is on every rank, and its payload only on readers.
  int reader = kEveryRank;
};

// Sums gradients over ranks at one byte an element on the wire.
//   1. Each rank that sums a share of a gradient receives the others' packets of it, and adds them to its own
//      term in FP32. So no partial sum is rounded to FP8, and none saturates.
//   2. The ranks agree on the amax of each sum, in one call, and so on its scale.
//   3. They cast their shares to E4M3, and send them to the readers.
// Usually all ranks sum equal shares. Among a few ranks a single reader sums all of its gradient, and nothing
// more has to travel; among many, its one link would hold up the rest.
class ScaledReducer {
 public:
  enum class Summers : uint8_t { all_ranks, reader };

  // About `in_flight` elements travel in one call. The metas of all gradients are from `metas`.
  ScaledReducer(Communicator& communicator, Summers summers, int64_t in_flight, MetaTable metas);

  int64_t staging_bytes() const { return 2 * packet_bytes(ranks_ * longest_share_); }
  // Its ops may go to the side queue.
  void reduce(Device& device, const std::vector<ScaledGradient>& gradients, const Tensor& staging) const;

 private:
  // Columns of a gradient, cut into shares of `length` for the ranks that sum them.
  struct Stretch {
    const ScaledGradient* gradient;
    int64_t first, size, length;
  };
  struct Share {
    int64_t first = 0, size = 0;
  };
  using Round = std::vector<Stretch>;  // what the staging memory holds at once

  std::vector<Round> rounds_of(const std::vector<ScaledGradient>& gradients) const;
  Share share_of(const Stretch& stretch, int rank) const;
  void sum_shares(Device& device, const Round& round, Tensor staging) const;
  void deliver_shares(Device& device, const Round& round, Tensor staging) const;

  Communicator& communicator_;
  Summers summers_;
  int rank_;
  int ranks_;
  int64_t longest_share_;
  MetaTable metas_;
};

}  // namespace quaver
