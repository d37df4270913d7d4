#include "distributed/scaled_reducer.h"

#include <algorithm>

namespace quaver {
namespace {

using Kind = Collective::Kind;

// Cuts a matrix of one-byte elements off the front of `room`.
Tensor take(Tensor& room, DType dtype, int64_t rows, int64_t cols) {
  Tensor taken = room.col_range(0, rows * cols).reshaped(rows, cols);
  room = room.col_range(taken.size(), room.cols - taken.size());
  taken.dtype = dtype;
  return taken;
}

}  // namespace

ScaledReducer::ScaledReducer(Communicator& communicator, Summers summers, int64_t in_flight, MetaTable metas)
    : communicator_(communicator),
      summers_(summers),
      rank_(communicator.world().rank()),
      ranks_(communicator.world().size()),
      longest_share_(round_up(ceil_div(in_flight, ranks_), kPacketBlock)),
      metas_(std::move(metas)) {}

std::vector<ScaledReducer::Round> ScaledReducer::rounds_of(
    const std::vector<ScaledGradient>& gradients) const {
  const int64_t shares = summers_ == Summers::all_ranks ? ranks_ : 1;
  std::vector<Round> rounds;
  int64_t room = 0;
  for (const ScaledGradient& gradient : gradients) {
    for (int64_t first = 0; first < gradient.local.cols;) {
      // A rank's own term is not rounded, so the sums depend on the cuts. Those must not depend on the
      // bucket.
      const int64_t left = gradient.local.cols - first;
      const int64_t length = std::min(longest_share_, round_up(ceil_div(left, shares), kPacketBlock));
      if (length > room) {
        rounds.emplace_back();
        room = longest_share_;
      }
      rounds.back().push_back({&gradient, first, std::min(left, shares * length), length});
      first += shares * length;
      room -= length;
    }
  }
  return rounds;
}

ScaledReducer::Share ScaledReducer::share_of(const Stretch& stretch, int rank) const {
  if (summers_ == Summers::reader)
    return rank == stretch.gradient->reader ? Share{stretch.first, stretch.size} : Share{};
  const int64_t before = rank * stretch.length;
  return {stretch.first + before, std::clamp<int64_t>(stretch.size - before, 0, stretch.length)};
}

void ScaledReducer::sum_shares(Device& device, const Round& round, Tensor staging) const {
  std::vector<Collective> calls;
  std::vector<Op> sums;
  for (const Stretch& stretch : round) {
    const Tensor& local = stretch.gradient->local;
    const Share own = share_of(stretch, rank_);
    Tensor sent;
    Tensor received;
    if (own.size < stretch.size) {
      sent = take(staging, DType::u8, 1, packet_bytes(stretch.size));
      device.run(Pack{local.col_range(stretch.first, stretch.size), sent});
    }
    if (own.size > 0) {
      received = take(staging, DType::u8, ranks_ - 1, packet_bytes(own.size));
      const Tensor sum = local.col_range(own.first, own.size);
      sums.emplace_back(AddPackets{received, sum, true});
      sums.emplace_back(Recast{.x = sum, .amax = stretch.gradient->reduced.meta().fields().amax});
    }
    for (int distance = 1; distance < ranks_; ++distance) {
      const int peer = (rank_ + distance) % ranks_;
      if (const auto [first, size] = share_of(stretch, peer); size > 0)
        calls.push_back(
            {Kind::send, sent.col_range(packet_bytes(first - stretch.first), packet_bytes(size)), peer});
      calls.push_back({Kind::receive, received.row_range(distance - 1, 1), peer});
    }
  }
  communicator_.run(device, Payload::matrix_gradients, std::move(calls));
  for (const Op& sum : sums) device.run(sum);
}

void ScaledReducer::deliver_shares(Device& device, const Round& round, Tensor staging) const {
  std::vector<Collective> calls;
  for (const Stretch& stretch : round) {
    const auto& [local, reduced, reader] = *stretch.gradient;
    const Share own = share_of(stretch, rank_);
    ScalingTensor codes;
    if (own.size > 0) {
      codes = reduced ? reduced.col_range(own.first, own.size)
                      : ScalingTensor(take(staging, DType::e4m3, 1, own.size), reduced.meta());
      codes.encode(device, local.col_range(own.first, own.size));
    }
    for (int distance = 1; distance < ranks_; ++distance) {
      const int peer = (rank_ + distance) % ranks_;
      if (reader == kEveryRank || reader == peer) calls.push_back({Kind::send, codes.payload(), peer});
      if (const auto [first, size] = share_of(stretch, peer); size > 0)
        calls.push_back({Kind::receive, reduced.payload().col_range(first, size), peer});
    }
  }
  communicator_.run(device, Payload::matrix_gradients, std::move(calls));
}

void ScaledReducer::reduce(Device& device, const std::vector<ScaledGradient>& gradients,
                           const Tensor& staging) const {
  const std::vector<Round> rounds = rounds_of(gradients);
  for (const ScaledGradient& gradient : gradients) gradient.reduced.meta().clear_amax(device);
  for (const Round& round : rounds) sum_shares(device, round, staging);
  // The table's other amaxes have been agreed on already, or will be cleared before their turn.
  if (summers_ == Summers::all_ranks) {
    communicator_.run(device, Payload::statistics,
                      {{.kind = Kind::all_reduce, .tensor = metas_.amaxes(), .reduction = Reduction::max}});
  }
  for (const ScaledGradient& gradient : gradients) gradient.reduced.meta().rescale(device);
  for (const Round& round : rounds) deliver_shares(device, round, staging);
}

}  // namespace quaver
