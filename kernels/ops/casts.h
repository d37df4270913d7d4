#pragma once

#include "kernels/math/scaling.h"
#include "kernels/ops/common.h"

// Ops that fill tensors, cast them and keep their scales.
namespace quaver {

struct Zero {
  Tensor out;  // dense

  Cost check() const;
  std::string label() const;
};

// out[r, c] = mean + deviation * normal(key, first_row + r, first_col + c)
struct Initialize {
  Tensor out;
  float mean = 0;
  float deviation = 0;
  uint64_t key = 0;
  int64_t first_row = 0;
  int64_t first_col = 0;

  Cost check() const;
  std::string label() const;
};

struct Cast {
  Tensor x;  // [N, D]
  CastOut y;

  Cost check() const;
  std::string label() const;
};

// into += share * (x - into). At a share of 1, what `into` held is not read.
struct Blend {
  Tensor x;
  Tensor into;
  float share = 1;

  Cost check() const;
  std::string label() const;
};

// Raises the slot's amax by x, then sets its scale from that amax; zero or non-finite gives scale 1.
struct MeasureScale {
  Tensor x;  // optional
  Tensor slot;
  Tensor watcher;  // optional: another slot, whose amax is raised too
  DType dtype = DType::e4m3;
  ScaleRule rule = ScaleRule::exact;
  int margin = 0;

  Cost check() const;
  std::string label() const;
};

// The shape of the inverse scales of a blockwise matrix [rows, reduced].
std::pair<int64_t, int64_t> block_scales_shape(ScaleLayout layout, int64_t rows, int64_t reduced);

// Quantises x and its transpose, each block by its own power of two. P is N rounded up to 16, and the
// padding is zero.
struct BlockCast {
  Tensor x;     // [N, D]
  Tensor rows;  // [P, D], optional
  Tensor row_scales;
  Tensor columns;  // [D, P], optional
  Tensor column_scales;
  Tensor watcher;  // optional: a slot whose amax is raised
  ScaleLayout layout = ScaleLayout::strips;

  // As the `then` of an op that writes `out`. If it has an x, that is the only form in `out`; it runs last,
  // and a device may leave x unwritten.
  Cost check_after(const CastOut& out) const;
  Cost check() const;
  std::string label() const;
};

// One update of delayed scaling for S tensors. A slot's amax joins the window of the last L, from which
// the scale is computed. On a skipped step, for an amax of 0, or with no history, it is only cleared.
struct UpdateScales {
  Tensor slots;    // [S] ScaleSlot
  Tensor largest;  // [S] FP32: the maximum of each tensor's FP8 type
  Tensor history;  // [S, L] FP32, optional: column 0 is 0, and the rest run from oldest to newest
  Tensor state;    // the StepState, after FinishStep
  AmaxRule amax_rule = AmaxRule::max;
  ScaleRule scale_rule = ScaleRule::exact;
  int margin = 0;
  int interval = 1;  // scales change only on every interval-th update

  Cost check() const;
  std::string label() const;
};

}  // namespace quaver
