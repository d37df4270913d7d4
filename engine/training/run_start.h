#pragma once

#include "distributed/world.h"
#include "engine/data/dataset.h"
#include "engine/storage/checkpoint.h"
#include "engine/storage/progress.h"
#include "engine/storage/run_folder.h"

namespace quaver {

struct RunStart {
  std::optional<Checkpoint> checkpoint;
  Progress progress;  // up to that checkpoint, with the fingerprints of today's data

  int64_t step() const { return checkpoint ? checkpoint->step : 0; }
};

// The step after which this call of `train` ends.
int64_t last_step_of(const Config& config);

// Finds where the run in `folder` goes on, settles the config's steps, and logs what has changed since the
// checkpoint. Throws InputError if the config does not fit it, or is another experiment and leaves no step to
// take. Only the first rank has the folder.
RunStart start_run(Config& config, const Dataset& data, const RunFolder* folder, const World& world);

}  // namespace quaver
