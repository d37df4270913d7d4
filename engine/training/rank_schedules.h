#pragma once

#include "distributed/schedule.h"
#include "engine/training/learner.h"

namespace quaver {

// One rank's schedule on the dry device, from the first weights to an evaluation, through each kind of step
// that the config has. The second has as many micro-batches as a real one, up to a first, a middle and a
// last.
CallSchedule record_schedule(const Config& config, const BatchLayout& layout, Purpose purpose,
                             int64_t micro_batch, const DeviceOptions& options, const World& world);

// That of training, for each of `ranks` ranks. Those with equal schedules share one.
std::vector<std::shared_ptr<const CallSchedule>> record_schedules(const Config& config,
                                                                  const BatchLayout& layout,
                                                                  int64_t micro_batch,
                                                                  const DeviceOptions& options, int ranks);

}  // namespace quaver
