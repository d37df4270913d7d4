#include "distributed/scaled_reducer.h"

#include <algorithm>

#include "distributed/packet.h"

namespace quaver {
namespace {

using Kind = Collective::Kind;
using Pieces = std::vector<Tensor>;

// Up to `most` elements from `first` on; absent if the row ends before.
Tensor piece_of(const Tensor& row, int64_t first, int64_t most) {
  return first < row.cols ? row.col_range(first, std::min(most, row.cols - first)) : Tensor{};
}

}  // namespace

ScaledReducer::ScaledReducer(Device& device, Communicator& communicator, int64_t bucket)
    : device_(device),
      communicator_(communicator),
      rank_(communicator.world().rank()),
      ranks_(communicator.world().size()),
      piece_(round_up(ceil_div(bucket, ranks_), kPacketBlock)) {}

Pieces ScaledReducer::equal_runs(const Tensor& values) const {
  const int64_t length = round_up(ceil_div(values.cols, ranks_), kPacketBlock);
  Pieces runs(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) runs[rank] = piece_of(values, rank * length, length);
  return runs;
}

void ScaledReducer::for_each_bucket(const Pieces& runs,
                                    const std::function<void(const Pieces&, int64_t)>& body) const {
  int64_t longest = 0;
  for (const Tensor& run : runs) longest = std::max(longest, run.cols);
  Pieces pieces(ranks_);
  for (int64_t first = 0; first < longest; first += piece_) {
    for (int rank = 0; rank < ranks_; ++rank) pieces[rank] = piece_of(runs[rank], first, piece_);
    body(pieces, first);
  }
}

Tensor ScaledReducer::new_packets(int64_t count, const Tensor& values) const {
  return values ? device_.allocate(DType::u8, count, packet_bytes(values.cols)) : Tensor{};
}

Tensor ScaledReducer::packed(const Tensor& values) const {
  Tensor packet = new_packets(1, values);
  if (packet) communicator_.pack(values, packet);
  return packet;
}

void ScaledReducer::reduce_scatter(const Pieces& runs) const {
  for_each_bucket(runs, [&](const Pieces& pieces, int64_t /*first*/) {
    const Tensor received = new_packets(ranks_ - 1, pieces[rank_]);
    std::vector<Collective> calls;
    for (int distance = 1; distance < ranks_; ++distance) {
      const int peer = (rank_ + distance) % ranks_;
      calls.push_back({Kind::send, packed(pieces[peer]), peer});
      calls.push_back({Kind::receive, received.row_range(distance - 1, 1), peer});
    }
    communicator_.run(Payload::gradients, std::move(calls));
    if (received) communicator_.add_packets(received, pieces[rank_]);
  });
}

void ScaledReducer::all_reduce(const Tensor& values) const {
  const Pieces runs = equal_runs(values);
  reduce_scatter(runs);
  for_each_bucket(runs, [&](const Pieces& pieces, int64_t /*first*/) {
    std::vector<Collective> calls(ranks_);
    for (int rank = 0; rank < ranks_; ++rank)
      calls[rank] = {Kind::broadcast, rank == rank_ ? packed(pieces[rank]) : new_packets(1, pieces[rank]),
                     rank};
    communicator_.run(Payload::gradients, calls);
    for (const Collective& call : calls) {
      if (!call.tensor) continue;
      device_.run(Zero{pieces[call.rank]});
      communicator_.add_packets(call.tensor, pieces[call.rank]);
    }
  });
}

void ScaledReducer::reduce(const Tensor& values, int root, const Tensor& total) const {
  const Pieces runs = equal_runs(values);
  reduce_scatter(runs);
  const Pieces totals = equal_runs(total);
  for_each_bucket(runs, [&](const Pieces& pieces, int64_t first) {
    if (rank_ != root)
      return communicator_.run(Payload::gradients, {{Kind::send, packed(pieces[rank_]), root}});
    Pieces packets(ranks_);
    std::vector<Collective> calls;
    for (int rank = 0; rank < ranks_; ++rank) {
      packets[rank] = rank == root ? packed(pieces[rank]) : new_packets(1, pieces[rank]);
      if (rank != root) calls.push_back({Kind::receive, packets[rank], rank});
    }
    communicator_.run(Payload::gradients, std::move(calls));
    for (int rank = 0; rank < ranks_; ++rank) {
      if (packets[rank]) communicator_.add_packets(packets[rank], piece_of(totals[rank], first, piece_));
    }
  });
}

}  // namespace quaver
