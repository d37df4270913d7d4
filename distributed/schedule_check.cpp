#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <numeric>
#include <utility>

#include "distributed/schedule.h"

namespace quaver {
namespace {

bool is_pairwise(const ScheduledCall& call) {
  return call.kind == Collective::Kind::send || call.kind == Collective::Kind::receive;
}

// The calls that the whole group makes.
std::vector<ScheduledCall> common_calls(const ScheduledOp& op) {
  std::vector<ScheduledCall> calls = op.calls;
  std::erase_if(calls, is_pairwise);
  return calls;
}

bool takes_whole_group(const ScheduledOp& op) {
  return op.calls.empty() || !std::ranges::all_of(op.calls, is_pairwise);
}

bool agree(const ScheduledOp& one, const ScheduledOp& other) {
  return &one == &other || (one.payload == other.payload && one.in_graph == other.in_graph &&
                            common_calls(one) == common_calls(other));
}

// "an all-reduce of 4096 fp32". `first` and `stride` give a member's rank in the job.
std::string describe_call(const ScheduledCall& call, int first, int stride) {
  using enum Collective::Kind;
  const std::string values = fmt::format("{} {}", call.count, name_of(call.dtype));
  const int other = first + call.rank * stride;
  const char* by = call.reduction == Reduction::max   ? " by maximum"
                   : call.reduction == Reduction::sum ? ""
                                                      : " as doubles";
  switch (call.kind) {
    case all_reduce: return fmt::format("an all-reduce of {}{}", values, by);
    case reduce: return fmt::format("a reduce of {}{} to rank {}", values, by, other);
    case broadcast: return fmt::format("a broadcast of {} from rank {}", values, other);
    case send: return fmt::format("a send of {} to rank {}", values, other);
    case receive: return fmt::format("a receive of {} from rank {}", values, other);
    case reduce_scatter: return fmt::format("a reduce-scatter of {}", values);
    case all_gather: return fmt::format("an all-gather of {}", values);
    case all_to_all: return fmt::format("an all-to-all of {}", values);
  }
  return {};
}

class Replay {
 public:
  explicit Replay(const std::vector<std::shared_ptr<const CallSchedule>>& schedules)
      : schedules_(schedules), next_(schedules.size()), unmet_(schedules.size()), ready_(schedules.size()) {
    std::iota(ready_.begin(), ready_.end(), 0);
  }

  std::optional<std::string> run() {
    for (; !ready_.empty() && !mismatch_; ready_.pop_front()) {
      if (!has_ended(ready_.front())) begin_op(ready_.front());
    }
    for (int rank = 0; rank < std::ssize(schedules_) && !mismatch_; ++rank) {
      if (!has_ended(rank)) mismatch_ = describe_waits(rank);
    }
    return mismatch_;
  }

 private:
  using GroupKey = std::array<int, 4>;  // communicator, first rank, size and stride
  using PairKey = std::array<int, 3>;   // communicator, sender and receiver
  struct Posted {
    int rank;
    const ScheduledCall* call;
  };

  bool has_ended(int rank) const { return next_[rank] == schedules_[rank]->size(); }
  const ScheduledOp& op_of(int rank) const { return (*schedules_[rank])[next_[rank]]; }
  int first_of(int rank) const {
    const ScheduledOp& op = op_of(rank);
    return rank - rank / op.stride % op.size * op.stride;
  }
  GroupKey group_of(int rank) const {
    const ScheduledOp& op = op_of(rank);
    return {op.communicator, first_of(rank), op.size, op.stride};
  }
  int peer_of(int rank, const ScheduledCall& call) const {
    return first_of(rank) + call.rank * op_of(rank).stride;
  }
  PairKey pair_of(int rank, const ScheduledCall& call) const {
    const int communicator = op_of(rank).communicator;
    return call.kind == Collective::Kind::send ? PairKey{communicator, rank, peer_of(rank, call)}
                                               : PairKey{communicator, peer_of(rank, call), rank};
  }

  void meet_one(int rank) {
    if (--unmet_[rank] > 0 || mismatch_) return;
    ++next_[rank];
    ready_.push_back(rank);
  }

  void begin_op(int rank) {
    const ScheduledOp& op = op_of(rank);
    unmet_[rank] = 1;  // until all of it is posted
    for (const ScheduledCall& call : op.calls) {
      if (is_pairwise(call)) post(rank, call);
    }
    if (takes_whole_group(op)) arrive(rank);
    meet_one(rank);
  }

  void post(int rank, const ScheduledCall& call) {
    ++unmet_[rank];
    const auto entry = posted_.try_emplace(pair_of(rank, call)).first;
    std::vector<Posted>& queue = entry->second;
    if (queue.empty() || queue.front().rank == rank) return queue.push_back({rank, &call});
    const Posted other = queue.front();
    queue.erase(queue.begin());
    if (queue.empty()) posted_.erase(entry);
    const bool fit = call.count == other.call->count && call.dtype == other.call->dtype &&
                     op_of(rank).in_graph == op_of(other.rank).in_graph;
    if (!fit && !mismatch_)
      mismatch_ = fmt::format("{}, but {}", describe(rank, &call), describe(other.rank, other.call));
    meet_one(other.rank);
    meet_one(rank);
  }

  void arrive(int rank) {
    ++unmet_[rank];
    std::vector<int>& members = arrived_[group_of(rank)];
    members.push_back(rank);
    if (std::ssize(members) < op_of(rank).size) return;
    if (!mismatch_) mismatch_ = find_odd_member(members);
    for (const int member : std::exchange(members, {})) meet_one(member);
  }

  std::optional<std::string> find_odd_member(std::vector<int>& members) const {
    const auto like = [this](int model) {
      return [this, model](int rank) { return agree(op_of(rank), op_of(model)); };
    };
    if (std::ranges::all_of(members, like(members.front()))) return {};
    std::ranges::sort(members);
    const int usual =
        std::ranges::max(members, {}, [&](int rank) { return std::ranges::count_if(members, like(rank)); });
    const int odd = *std::ranges::find_if_not(members, like(usual));
    const std::vector<ScheduledCall> odd_calls = common_calls(op_of(odd));
    const std::vector<ScheduledCall> usual_calls = common_calls(op_of(usual));
    std::size_t index = std::ranges::mismatch(odd_calls, usual_calls).in1 - odd_calls.begin();
    if (odd_calls == usual_calls) index = 0;
    const auto call_in = [&](const auto& calls) { return index < calls.size() ? &calls[index] : nullptr; };
    return fmt::format("{}, but {}", describe(odd, call_in(odd_calls)),
                       describe(usual, call_in(usual_calls)));
  }

  // "rank 5's op 12, for the weights in a graph, on communicator 0 (8 ranks from 0, 1 apart), has ..."
  std::string describe(int rank, const ScheduledCall* call) const {
    const ScheduledOp& op = op_of(rank);
    const std::string group = fmt::format("communicator {} ({} ranks from rank {}, {} apart)",
                                          op.communicator, op.size, first_of(rank), op.stride);
    if (op.calls.empty()) return fmt::format("rank {}'s op {} makes {}", rank, next_[rank] + 1, group);
    return fmt::format("rank {}'s op {}, for {}{} on {}, has {}", rank, next_[rank] + 1,
                       Collectives{.payload = op.payload}.awaited(), op.in_graph ? " in a graph" : "", group,
                       call != nullptr ? describe_call(*call, first_of(rank), op.stride) : "no further call");
  }

  // A rank that `rank`, which is stuck, waits for, and the call in which.
  Posted awaited_by(int rank) const {
    const ScheduledOp& op = op_of(rank);
    for (const ScheduledCall& call : op.calls) {
      const auto entry = is_pairwise(call) ? posted_.find(pair_of(rank, call)) : posted_.end();
      if (entry != posted_.end() && entry->second.front().call == &call) return {peer_of(rank, call), &call};
    }
    const std::vector<int>& present = arrived_.at(group_of(rank));
    int absent = first_of(rank);
    while (std::ranges::count(present, absent) > 0) absent += op.stride;
    const auto call = std::ranges::find_if_not(op.calls, is_pairwise);
    return {absent, call != op.calls.end() ? &*call : nullptr};
  }

  // Follows the waits to their cause: a cycle, or a rank that has ended.
  std::string describe_waits(int rank) const {
    std::vector<int> chain;
    for (; !has_ended(rank) && std::ranges::count(chain, rank) == 0; rank = awaited_by(rank).rank)
      chain.push_back(rank);
    const auto wait_of = [this](int waiter) {
      const Posted awaited = awaited_by(waiter);
      return fmt::format("{}, and waits for rank {}", describe(waiter, awaited.call), awaited.rank);
    };
    if (has_ended(rank))
      return fmt::format("rank {} ends after op {}, but {}", rank, next_[rank], wait_of(chain.back()));
    std::vector<std::string> cycle;
    std::transform(std::ranges::find(chain, rank), chain.end(), std::back_inserter(cycle), wait_of);
    return fmt::format("ranks wait in a cycle: {}", fmt::join(cycle, "; "));
  }

  const std::vector<std::shared_ptr<const CallSchedule>>& schedules_;
  std::vector<std::size_t> next_;  // each rank's op
  std::vector<int> unmet_;         // parts of that op
  std::deque<int> ready_;
  std::map<GroupKey, std::vector<int>> arrived_;
  std::map<PairKey, std::vector<Posted>> posted_;  // all sends, or all receives
  std::optional<std::string> mismatch_;
};

}  // namespace

std::optional<std::string> find_mismatch(const std::vector<std::shared_ptr<const CallSchedule>>& schedules) {
  return Replay(schedules).run();
}

}  // namespace quaver
