#pragma once

#include "engine/data/dataset.h"

namespace quaver {

// How far a run has come.
struct RunPoint {
  int64_t step = 0;
  int64_t samples = 0;
  int64_t tokens = 0;
};

// Turns train.epochs or train.tokens into the fewest steps that reach it from `start`; see set_steps.
void settle_steps(Config& config, const Dataset& data, const RunPoint& start = {});

// The tokens in the first `samples` of the training data, without padding. Some millions are counted, and
// their mean stands for the rest.
int64_t tokens_in_first(int64_t samples, const Dataset& data);

// Passes over the data at the end of the run.
double planned_epochs(const Config& config, const Dataset& data, const RunPoint& start = {});

// Warns if a trained model is about to be tuned with defaults that are meant for pre-training.
void warn_of_pretraining_defaults(const Config& config, const Dataset& data);

}  // namespace quaver
