#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "distributed/communicator.h"
#include "kernels/devices/dry_device.h"

// The collectives of a rank in the order in which it launches them, and whether those of all ranks agree.
namespace quaver {

struct ScheduledCall {
  Collective::Kind kind;
  DType dtype;
  Reduction reduction;
  int rank;  // the root or the peer, within the group
  int64_t count;

  bool operator==(const ScheduledCall&) const = default;
};

// The group is the `size` ranks that are `stride` apart and include this one, so most ranks have equal ops.
struct ScheduledOp {
  int communicator = 0;  // in the order in which the rank made them
  int size = 0;
  int stride = 0;
  Payload payload = Payload::statistics;
  bool in_graph = false;
  std::vector<ScheduledCall> calls;  // none for the op that makes the communicator

  bool operator==(const ScheduledOp&) const = default;
};

using CallSchedule = std::vector<ScheduledOp>;

// A dry device that keeps the schedule of the communicators that its `connect` makes.
class ScheduleRecorder final : public DryDevice {
 public:
  using DryDevice::DryDevice;

  Connect connect();
  const CallSchedule& schedule() const { return schedule_; }

  std::function<void()> record(std::function<void()> work) override;

 private:
  void launch(const Op& op, const Tensor& scratch) override;

  std::vector<const Communicator*> communicators_;
  bool in_graph_ = false;
  CallSchedule schedule_;
};

// Plays the schedules, by rank, as if each op ended before its rank began the next, which is the one order
// that NCCL needs of a GPU's communicators. Names the rank and the op, counted from 1, of the first call that
// differs from its group's, meets no peer, or waits in a cycle.
std::optional<std::string> find_mismatch(const std::vector<std::shared_ptr<const CallSchedule>>& schedules);

}  // namespace quaver
