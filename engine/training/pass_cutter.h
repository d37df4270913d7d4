#pragma once

#include <span>
#include <vector>

#include "layers/models/flat_batch.h"

namespace quaver {

// The samples of a batch that go through the model together.
struct PassPlan {
  int64_t first = 0;
  int64_t count = 0;
  PassRows rows;  // all 0 if the samples keep their padding
};

// Deals samples of any length to flat passes, in their order. A pass has one of a few sizes, since a GPU
// times its GEMMs and records a graph for each.
class PassCutter {
 public:
  // The fused GEMMs take multiples of so many rows.
  static constexpr int64_t kTile = 256;

  // The largest pass holds `micro_batch` full samples. Unless `picks_targets`, a head that could read every
  // row does.
  PassCutter(const BatchLayout& layout, int64_t micro_batch, bool picks_targets);

  const PassRows& largest() const { return largest_; }
  // The next size after `rows`, which ends at the largest.
  PassRows larger(const PassRows& rows) const;

  int64_t fewest_passes(std::span<const PassRows> samples) const;
  // `passes` of them, which is at least the fewest, and about equally large. The last ones may be empty.
  std::vector<PassPlan> cut(std::span<const PassRows> samples, int64_t passes) const;

 private:
  using Kind = int64_t PassRows::*;

  // The smallest size of that kind that holds `rows`.
  int64_t size_for(Kind kind, int64_t rows) const;
  // Fills each pass up to `limit`; the plans' rows are those that their samples need.
  std::vector<PassPlan> fill(std::span<const PassRows> samples, const PassRows& limit) const;

  int64_t tile_;
  PassRows largest_;
  bool head_can_read_all_;
};

}  // namespace quaver
