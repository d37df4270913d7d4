#pragma once

#include "distributed/world.h"
#include "engine/config/config.h"
#include "kernels/device.h"

// Which device a config gets, and what that device's rules make of the config.
namespace quaver {

// Where `auto` finds that the machine has no GPU it says so, once a process. Throws InputError if there is
// one that cannot be used. Each rank of a host asks about its own GPU.
bool uses_gpu(DeviceChoice choice, int local_rank = 0);

// For a real or a dry device. A real GPU puts its own card in the place of this one.
DeviceOptions device_options(const Config& config, bool gpu, const Card& card = kHopper);

// The config as the card runs it: without FP8 if it has none, which is warned of once a process. Throws
// InputError, with the setting to use instead, for what the card cannot do.
Config fit_to_card(Config config, const Card& card);
// The same for the device that this rank will open. All ranks must call it.
Config fit_to_device(Config config, const World& world = {});

}  // namespace quaver
