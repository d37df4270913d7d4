#pragma once

#include "engine/data/account.h"
#include "engine/data/tasks/objective.h"

namespace quaver::data {

// A corpus cut into samples.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual int64_t count() const = 0;
  // `epoch_key` moves the cuts of training text.
  virtual Passage read(int64_t index, uint64_t epoch_key) const = 0;
  // Whether some sample may be shorter than the sequence.
  virtual bool needs_padding() const = 0;

  const Corpus& corpus() const { return *corpus_; }

 protected:
  explicit Samples(std::shared_ptr<const Corpus> corpus) : corpus_(std::move(corpus)) {}

 private:
  std::shared_ptr<const Corpus> corpus_;
};

struct Split {
  std::unique_ptr<Samples> training;    // null if everything is held out
  std::unique_ptr<Samples> validation;  // its count may be 0
  SampleTally tally;                    // of both
};

// Cuts `corpus` as `config.data` says, and holds out the last `held_out` of it, from 0 to 1. Throws
// InputError if nothing is left to train on.
Split cut_samples(const std::shared_ptr<const Corpus>& corpus, double held_out, const Config& config,
                  const Objective& objective);

}  // namespace quaver::data
