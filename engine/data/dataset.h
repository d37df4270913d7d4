#pragma once

#include <memory>

#include "engine/config/config.h"
#include "engine/data/account.h"
#include "engine/tokenizers/tokenizer.h"
#include "layers/models/batch.h"

namespace quaver {

// The samples of a run, with the family's objective applied. A sample depends only on the config and
// its index, so resuming needs no replay and any split over ranks sees the same data. All methods may
// be called from several threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual const BatchLayout& layout() const = 0;

  // Samples [first, first + count) of the endless training stream, which is shuffled anew each epoch.
  virtual Batch training(int64_t first, int64_t count) const = 0;
  virtual int64_t samples_per_epoch() const = 0;

  // Samples [first, first + count) of the validation set. Those past its end have no targets.
  virtual Batch validation(int64_t first, int64_t count) const = 0;
  virtual int64_t validation_samples() const = 0;

  const DataAccount& account() const { return account_; }

 protected:
  DataAccount account_;
};

// Opens and checks the files of `config.data`. Throws InputError with file, place and cause.
std::unique_ptr<Dataset> open_dataset(const Config& config);

// Uniformly random tokens in full, unpadded samples, for benchmarks. It reads no file.
std::unique_ptr<Dataset> random_dataset(const Config& config);

}  // namespace quaver
