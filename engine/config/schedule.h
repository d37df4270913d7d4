#pragma once

#include "engine/config/config.h"

// What follows from the length of a run. Steps count from 1.
namespace quaver {

// Sets train.steps, and what the config gives as shares of them: warm-up, decay and the batch ramp's stages.
void set_steps(Config& config, int64_t steps);

// The samples of the steps after `first`, up to `last`.
int64_t samples_between(const Config& config, int64_t first, int64_t last);

// The largest number that divides the batch of every step.
int64_t batch_divisor(const TrainConfig& train);

}  // namespace quaver
