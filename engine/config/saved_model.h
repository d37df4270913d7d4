#pragma once

#include "engine/config/config.h"
#include "engine/hub/stored_weights.h"

namespace quaver {

// Those of `source` for a run of `config`, which may have another head and more tokens.
StoredWeights starting_weights(const ModelFolder& source, const Config& config);

// A Repair. It writes a checkpoint's damaged file of frozen weights again, from the model.from of its config,
// and shares it with the run's other checkpoints. Unless that gives the very bytes that the manifest lists,
// it changes nothing and throws InputError.
void restore_frozen_file(const Checkpoint& checkpoint, const Manifest::File& file);

// find_model, with that repair.
inline ModelFolder open_model(const std::string& name, const std::filesystem::path& base = {}) {
  return find_model(name, base, restore_frozen_file);
}

}  // namespace quaver
