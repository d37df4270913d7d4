#pragma once

#include "engine/data/dataset.h"
#include "engine/hub/carried_files.h"
#include "engine/hub/stored_weights.h"
#include "engine/training/learner.h"

namespace quaver {

// What a run has from the model that it starts with: its first weights, and the files that it hands on.
class Origin {
 public:
  // Checks the source's tensors, unless the run resumes. It keeps its arguments.
  Origin(const Config& config, const Tokenizer& tokenizer, Dataset& data, std::optional<Checkpoint> resumed);

  // Gives `learner` the run's first weights, or the state of the checkpoint. The run is about to read
  // training samples [first, last).
  void load(Learner& learner, int64_t first, int64_t last);

  // For each checkpoint.
  const CarriedFiles& files() const { return files_; }

 private:
  void load_first_weights(Learner& learner);

  const Config& config_;
  const Tokenizer& tokenizer_;
  Dataset& data_;
  std::optional<Checkpoint> resumed_;
  std::optional<StoredWeights> weights_;
  std::set<int32_t> endings_;  // of the answers in the training data
  CarriedFiles files_;
};

// Loads a trained model to evaluate it on `data`. Preferences are measured against the model that it started
// with, which for a Hugging Face folder is itself.
void load_for_evaluation(Learner& learner, const ModelFolder& model, const Config& config, Dataset& data);

}  // namespace quaver
