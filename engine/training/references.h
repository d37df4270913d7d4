#pragma once

#include <map>

#include "engine/data/dataset.h"
#include "engine/hub/carried_files.h"
#include "engine/training/learner.h"

namespace quaver {

constexpr const char* kReferencesFile = "references.safetensors";

// What the starting model thinks of each preference pair: see leads_of_chosen. They are measured once, and
// checkpoints keep them.
class References {
 public:
  // Starts with those that `saved` has.
  explicit References(const std::optional<Checkpoint>& saved);

  // Gives `data` those of training samples [first, last) and of its validation set. If any is unknown, it
  // calls `load_start` and measures with the weights that this leaves.
  void supply(Dataset& data, int64_t first, int64_t last, Learner& learner,
              const std::function<void()>& load_start);

  std::string file() const;

 private:
  std::map<uint64_t, float> leads_;  // by RecordDataset::key_of
};

}  // namespace quaver
