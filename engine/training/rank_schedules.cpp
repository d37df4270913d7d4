#include "engine/training/rank_schedules.h"

#include <algorithm>
#include <mutex>

#include "core/log.h"
#include "core/parallel.h"

namespace quaver {

CallSchedule record_schedule(const Config& config, const BatchLayout& layout, Purpose purpose,
                             int64_t micro_batch, const DeviceOptions& options, const World& world) {
  auto device = std::make_unique<ScheduleRecorder>(options);
  ScheduleRecorder& recorder = *device;
  Learner learner(config, layout, purpose, micro_batch, std::move(device), world.projection(),
                  recorder.connect());
  learner.weights_changed();
  if (purpose == Purpose::train) {
    const int64_t passes = config.train.batch / learner.mesh().data.size() / micro_batch;
    const Batch one = blank_batch(layout, micro_batch);
    learner.train(one);
    learner.skip_calibration();
    // Only a later step gathers the weights of the one before.
    learner.train(blank_batch(layout, std::clamp<int64_t>(passes, 1, 3) * micro_batch));
    if (learner.stop_sampling_vocab()) learner.train(one);
  }
  learner.summed_loss(blank_batch(layout, micro_batch));
  return recorder.schedule();
}

std::vector<std::shared_ptr<const CallSchedule>> record_schedules(const Config& config,
                                                                  const BatchLayout& layout,
                                                                  int64_t micro_batch,
                                                                  const DeviceOptions& options, int ranks) {
  std::vector<std::shared_ptr<const CallSchedule>> by_rank(ranks);
  std::vector<std::shared_ptr<const CallSchedule>> distinct;
  std::mutex mutex;
  int done = 0;
  parallel_for(ranks, 1, [&](int64_t rank, int64_t /*end*/) {
    CallSchedule schedule = record_schedule(config, layout, Purpose::train, micro_batch, options,
                                            World::projected(static_cast<int>(rank), ranks));
    const std::lock_guard lock(mutex);
    log::progress(fmt::format("recording collectives  rank {}/{}", ++done, ranks));
    const auto same = std::ranges::find_if(distinct, [&](const auto& other) { return *other == schedule; });
    by_rank[rank] = same != distinct.end()
                        ? *same
                        : distinct.emplace_back(std::make_shared<CallSchedule>(std::move(schedule)));
  });
  return by_rank;
}

}  // namespace quaver
