#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/parallel.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

// Returns the row's new weights.
Row update_row(const WeightUpdate& update, const StepState state, int64_t row) {
  Row weights = read_row(update.weight, row);
  const Tensor& grad = update.grad.payload;
  const Row grads = read_row(grad, row);
  std::memset(grad.row(row), 0, grad.cols * size_of(grad.dtype));
  if (state.skipped != 0) return weights;

  Row m = read_row(update.first_moment.payload, row);
  Row v = read_row(update.second_moment.payload, row);
  const AdamRules rules = update.rules;
  if (update.weight.dtype == DType::f32 && !update.metas().scaled()) {
    for (std::size_t i = 0; i < grads.size(); ++i)
      adam_update(rules, state, grads[i], weights[i], m[i], v[i]);
  } else {
    const UpdateFactors scales = update.metas().factors();
    RandomBits noise{};
    for (int i = 0; i < std::ssize(grads); ++i) {
      if (i % 8 == 0) noise = rounding_noise(update.rounding_key, state.step, update.first_row + row, i / 8);
      narrow_adam_update(rules, state, scales, update.types(), noise.half_word(i % 8), grads[i], weights[i],
                         m[i], v[i]);
    }
  }
  write_row(update.first_moment.payload, row, m);
  write_row(update.second_moment.payload, row, v);
  write_row(update.weight, row, weights);
  return weights;
}

}  // namespace

void run(const SumSquares& op) {
  constexpr int64_t kPiece = 1 << 16;
  const Tensor flat = op.x.payload.reshaped(1, op.x.payload.size());
  std::vector<double> sums(ceil_div(flat.cols, kPiece));
  Row amaxes(sums.size());
  parallel_for(flat.cols, kPiece, [&](int64_t first, int64_t last) {
    const Row piece = read_row(flat.col_range(first, last - first), 0);
    sums[first / kPiece] =
        std::accumulate(piece.begin(), piece.end(), 0.0, [](double sum, double x) { return sum + x * x; });
    amaxes[first / kPiece] = amax_of(piece);
  });
  const MetaPointers meta = op.x.meta.pointers();
  const float scale_inv = or_one(meta.scale_inv);
  double total = std::accumulate(sums.begin(), sums.end(), 0.0) * scale_inv * scale_inv;
  if (meta.amax != nullptr) {
    *meta.amax = std::max(*meta.amax, float_from_bits(amax_bits(amax_of(amaxes) * scale_inv)));
    if (!is_finite(*meta.amax)) total += INFINITY;
  }
  op.state.as<StepState>()->grad_squares += total;
}

void run(const FinishStep& op) {
  const auto* slots = op.slots.as<ScaleSlot>();
  const bool finite =
      std::all_of(slots, slots + op.slots.rows, [](const ScaleSlot& s) { return is_finite(s.amax); });
  finish_step(*op.state.as<StepState>(), op.rules, op.batch.as<MicroBatchState>()->target_weight, finite);
}

void run(const AdamW& op) {
  const StepState& state = *op.state.as<StepState>();
  for (const WeightUpdate& update : op.updates) {
    update.metas().begin(update.rules, state);
    produce(update.compute, update.weight.rows, [&](int64_t row) { return update_row(update, state, row); });
    update.metas().end(state);
  }
}

}  // namespace quaver::cpu
