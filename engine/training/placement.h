#pragma once

#include "distributed/link_model.h"
#include "engine/training/memory_plan.h"

namespace quaver {

// The device that `choice` means here; see uses_gpu.
std::unique_ptr<Device> open_device(DeviceChoice choice, const DeviceOptions& options = {},
                                    int local_rank = 0);

// The config as `ranks` ranks train it: a micro-batch is at most one rank's share of the batch. Throws
// InputError, with the sizes that fit, if the ranks or the batch do not divide.
Config fit_to_ranks(Config config, int ranks);

struct PlacedLearner {
  std::unique_ptr<Learner> learner;
  MemoryPlan plan;
};

// Opens the config's device, sizes the arena and builds the learner in it, for the config as fit_to_device
// gives it. Throws InputError, with the settings that would fit, if the memory is not there. A world that
// is only projected needs `simulated` links.
PlacedLearner place_learner(const Config& given, const BatchLayout& layout, Purpose purpose,
                            const World& world = {}, const std::optional<LinkModel>& simulated = {});

}  // namespace quaver
