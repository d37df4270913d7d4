#pragma once

#include <vector>

#include "engine/data/dataset.h"
#include "engine/data/show.h"
#include "tools/cli/output.h"

namespace quaver::cli {

// What `plan --show` prints: the first samples of training, in their order.
class ShownSamples {
 public:
  ShownSamples(const Config& config, const Dataset& data, int64_t count);

  void print() const;
  JsonObject to_json() const;

 private:
  std::vector<ShownSample> samples_;
};

}  // namespace quaver::cli
