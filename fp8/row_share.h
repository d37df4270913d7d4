#pragma once

#include <algorithm>

#include "fp8/peers.h"
#include "kernels/device.h"

namespace quaver {

// This rank's run of the rows of a pass, which its peers share. Runs are equally long as they travel, so the
// last ones may reach into padding. A rank whose run is all padding works on one filler row: nothing reads
// its result, and its gradient is zero.
class RowShare {
 public:
  RowShare() = default;
  // With no peers, all rows are this rank's.
  RowShare(const Peers* peers, int64_t rows) : peers_(peers), all_(rows) {}

  explicit operator bool() const { return peers_ != nullptr; }
  const Peers* peers() const { return peers_; }
  int64_t all() const { return all_; }
  int64_t padded() const { return run() * ranks(); }
  // The rows of the pass that it works on. A filler row takes the place of the last.
  int64_t first() const { return std::min(start(), all_ - 1); }
  int64_t count() const { return std::clamp<int64_t>(all_ - start(), 1, run()); }

  // Of a matrix with `padded()` rows.
  Tensor run_in(const Tensor& room) const { return room.row_range(start(), count()); }
  // Of a list with an entry for each row.
  Tensor entries_of(const Tensor& list) const { return list.row_range(first(), count()); }

  // These take a matrix with all rows, and with no peers return it. The first gives this rank's rows of the
  // sum of all ranks' terms, and spoils the term. The second is for a gradient that is the same on all.
  Tensor rows_of_sum(Device& device, const Tensor& term) const;
  Tensor rows_of_gradient(Device& device, const Tensor& gradient) const;
  // All rows, from each rank's own.
  Tensor gather(Device& device, const Tensor& own) const;

 private:
  int64_t ranks() const { return peers_ != nullptr ? peers_->count() : 1; }
  int64_t run() const { return ceil_div(all_, ranks()); }
  int64_t start() const { return peers_ != nullptr ? peers_->index() * run() : 0; }

  const Peers* peers_ = nullptr;
  int64_t all_ = 0;
};

}  // namespace quaver
