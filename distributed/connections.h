#pragma once

#include "distributed/schedule.h"

namespace quaver {

// What NCCL is planned to take of a GPU for a schedule: by communicator, and by the kinds of its calls.
int64_t planned_nccl_bytes(const CallSchedule& schedule);

// Makes the communicators of `schedule` now, and runs each kind of call that they will carry. NCCL allocates
// on first use, so what memory is left afterwards is the arena's. The result hands them out, in the same
// order. All ranks call it, each with its own schedule.
Connect connect_ahead(const CallSchedule& schedule, const World& world, Device& device,
                      const Connect& connect);

// On a GPU or in host memory, as the device's tensors are.
std::shared_ptr<std::byte> allocate_outside_arena(Device& device, int64_t bytes);

}  // namespace quaver
