#pragma once

#include <string>
#include <vector>

#include "distributed/world.h"
#include "engine/config/config.h"
#include "kernels/choice/kernel.h"
#include "layers/models/batch.h"

namespace quaver {

// The ops of a training step that miss their fastest kernel on a GPU. It is a step of a run under way, on the
// dry device: the first steps, which measure scales, are slower still.
std::vector<SlowPath> find_slow_paths(const Config& config, const BatchLayout& layout, int64_t micro_batch,
                                      const World& world = {}, const Card& card = kHopper);

// A line for each cause, with the kernel that runs instead and the first few of its ops.
std::vector<std::string> describe_slow_paths(const std::vector<SlowPath>& paths);

}  // namespace quaver
