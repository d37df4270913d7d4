#include "distributed/connections.h"

#include <algorithm>
#include <bitset>
#include <deque>

#include "core/error.h"
#ifdef QUAVER_HAS_CUDA
#include "kernels/cuda/runtime.h"
#endif

namespace quaver {
namespace {

struct GroupUse {
  int size = 0;
  int stride = 0;
  std::bitset<32> kinds;  // by Collective::Kind; sends and receives count as an all-to-all
};

constexpr auto kDirectKind = static_cast<std::size_t>(Collective::Kind::all_to_all);

std::vector<GroupUse> uses_in(const CallSchedule& schedule) {
  using enum Collective::Kind;
  std::vector<GroupUse> uses;
  for (const ScheduledOp& op : schedule) {
    if (op.calls.empty()) uses.push_back({op.size, op.stride});
    for (const ScheduledCall& call : op.calls)
      uses[op.communicator].kinds.set(
          call.kind == send || call.kind == receive ? kDirectKind : static_cast<std::size_t>(call.kind));
  }
  return uses;
}

// NCCL chooses an algorithm by a call's size, and each has its own buffers.
void run_each_kind(Communicator& communicator, Device& device, const std::bitset<32>& kinds) {
  const int64_t most = device.options().cpu ? 1 << 8 : 1 << 23;
  const int64_t longest = round_up(most, communicator.size());
  const std::shared_ptr<std::byte> memory = allocate_outside_arena(device, 2 * longest * size_of(DType::f32));
  const Tensor both{memory.get(), DType::f32, 2, longest, longest};
  device.run(Zero{both});
  for (int64_t count = 1 << 8; count <= most; count *= 32) {
    const Tensor part = both.col_range(0, round_up(count, communicator.size()));
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
      if (!kinds[kind]) continue;
      communicator.run(device, Payload::statistics,
                       {{.kind = static_cast<Collective::Kind>(kind),
                         .tensor = part.row_range(0, 1),
                         .received = kind == kDirectKind ? part.row_range(1, 1) : Tensor{}}});
    }
  }
  device.synchronize();
  communicator.take_traffic();
}

}  // namespace

// Published for A100s and H100s: 0.5 to 1.6 GB a communicator, and 3.3 GB more for an all-to-all among 8.
int64_t planned_nccl_bytes(const CallSchedule& schedule) {
  constexpr int64_t kIdle = 500'000'000;
  constexpr int64_t kWithRings = 1'600'000'000;
  constexpr int64_t kAllToAll = 3'300'000'000;
  constexpr int kItsPeers = 7;
  int64_t bytes = 0;
  for (GroupUse use : uses_in(schedule)) {
    if (use.kinds[kDirectKind]) bytes += kAllToAll * std::min(use.size - 1, kItsPeers) / kItsPeers;
    bytes += use.kinds.reset(kDirectKind).any() ? kWithRings : kIdle;
  }
  return bytes;
}

Connect connect_ahead(const CallSchedule& schedule, const World& world, Device& device,
                      const Connect& connect) {
  // Direct access between PCIe cards hangs under an IOMMU or with ACS, and this is where that shows.
  const char* awaited = device.options().cpu
                            ? "the first collectives"
                            : "the first collectives (PCIe cards may need NCCL_P2P_DISABLE=1)";
  const auto made = std::make_shared<std::deque<std::unique_ptr<Communicator>>>();
  for (GroupUse use : uses_in(schedule)) {
    const World group = world.group(use.size, use.stride);
    // A member may have nothing to send or receive.
    for (const std::bitset<32>& theirs : group.gather(use.kinds, "the ranks to connect")) use.kinds |= theirs;
    made->push_back(connect(group, device));
    world.waiting_for(awaited, [&] { run_each_kind(*made->back(), device, use.kinds); });
  }
  return [made](const World& group, Device& /*device*/) {
    if (made->empty() || made->front()->size() != group.size() ||
        made->front()->world().stride() != group.stride())
      throw Error("a group of {} ranks was not planned", group.size());
    std::unique_ptr<Communicator> next = std::move(made->front());
    made->pop_front();
    return next;
  };
}

std::shared_ptr<std::byte> allocate_outside_arena(Device& device, int64_t bytes) {
#ifdef QUAVER_HAS_CUDA
  if (!device.options().cpu) return cuda::allocate(bytes);
#endif
  return device.host_buffer(bytes);
}

}  // namespace quaver
