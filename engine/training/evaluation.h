#pragma once

#include <functional>
#include <optional>
#include <string>

#include "engine/data/dataset.h"
#include "engine/training/learner.h"

namespace quaver {

struct ValidationLoss {
  double loss = 0;  // the mean over target tokens
  int64_t tokens = 0;
  // For model.task, where the targets are records, words or pairs.
  std::optional<double> accuracy;
  std::optional<double> f1;

  // "  accuracy 0.9000  f1 0.8000", or nothing.
  std::string describe_scores() const;
};

// Over the first `most_samples` of the validation set, or all of it if that is 0. Data-parallel ranks take
// turns at its samples, and all get the result. `before_pass` may end the evaluation by throwing.
ValidationLoss evaluate(Learner& learner, const Dataset& data, int64_t most_samples = 0,
                        const std::function<void()>& before_pass = {});

}  // namespace quaver
