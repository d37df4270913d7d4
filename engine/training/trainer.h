#pragma once

#include <optional>

#include "distributed/world.h"
#include "engine/config/config.h"

namespace quaver {

struct TrainingResult {
  int64_t step = 0;  // the last one, which is saved
  bool finished = false;
  int64_t skipped_steps = 0;
  std::optional<float> loss;        // of the last step run by this call
  std::optional<float> val_loss;    // of this call's last evaluation
  std::optional<float> start_up_s;  // from the start of the process, if there was anything to do
};

// Trains in `config.run.dir`, from the newest intact checkpoint there if it has one, until the last
// step, `train.stop_at`, the time limit or a signal that stop_signals has caught. The first rank alone keeps
// the folder.
TrainingResult train(const Config& config, const World& world = {});

}  // namespace quaver
