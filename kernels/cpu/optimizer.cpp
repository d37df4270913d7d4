#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/convert.h"
#include "core/parallel.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {

void run(const SumSquares& op) {
  const int64_t grain = std::max<int64_t>(ceil_div(op.x.size(), SumSquares::kPartialSums), 1 << 16);
  std::vector<double> sums(SumSquares::kPartialSums);
  parallel_for(op.x.size(), grain, [&](int64_t first, int64_t last) {
    sums[first / grain] = std::accumulate(op.x.as<float>() + first, op.x.as<float>() + last, 0.0,
                                          [](double sum, double x) { return sum + x * x; });
  });
  op.state.as<StepState>()->grad_squares += std::accumulate(sums.begin(), sums.end(), 0.0);
}

void run(const FinishStep& op) {
  const auto* slots = op.slots.as<ScaleSlot>();
  const bool finite =
      std::all_of(slots, slots + op.slots.rows, [](const ScaleSlot& s) { return is_finite(s.amax); });
  finish_step(*op.state.as<StepState>(), op.rules, op.batch.as<MicroBatchState>()->target_weight, finite);
}

void run(const AdamW& op) {
  const StepState state = *op.state.as<StepState>();
  const AdamRules rules = op.rules;
  const int64_t width = op.weight.cols;
  produce(op.compute, op.weight.rows, [&](int64_t row) {
    Row weights = read_row(op.weight, row);
    auto* grads = reinterpret_cast<float*>(op.grad.row(row));
    if (state.skipped == 0) {
      auto* m = reinterpret_cast<float*>(op.first_moment.row(row));
      auto* v = reinterpret_cast<float*>(op.second_moment.row(row));
      for (int64_t i = 0; i < width; ++i) adam_update(rules, state, grads[i], weights[i], m[i], v[i]);
      RandomBits noise{};
      for (int64_t i = 0; op.weight.dtype != DType::f32 && i < width; ++i) {
        if (i % 8 == 0) noise = rounding_noise(op.rounding_key, state.step, row, i / 8);
        weights[i] =
            round_stochastically(weights[i], op.weight.dtype, noise.half_word(static_cast<int>(i % 8)));
      }
      round_to(op.weight.dtype, weights);
      write_row(op.weight, row, weights);
    }
    std::memset(grads, 0, width * sizeof(float));
    return weights;
  });
}

}  // namespace quaver::cpu
