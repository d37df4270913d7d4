#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "kernels/cpu/exponential.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

int64_t table_row(const Lookup& lookup, int64_t row) {
  const int64_t id = lookup.ids ? lookup.ids.as<int32_t>()[row] : row % lookup.period;
  if (id < 0 || id >= lookup.table.rows)
    throw Error("embed: id {} lies outside {}", id, lookup.table.describe());
  return id;
}

}  // namespace

void run(const Embed& op) {
  for_each_row(op.out.rows, [&](int64_t row) {
    Row sum(op.out.cols);
    for (const Lookup& lookup : op.lookups) {
      if (lookup.table) add_to(sum, read_row(lookup.table, table_row(lookup, row)));
    }
    write_row(op.out, row, sum);
  });
}

void run(const EmbedGrad& op) {
  for (int64_t row = 0; row < op.dout.rows; ++row) {
    const Row grad = read_row(op.dout, row);
    add_to({reinterpret_cast<float*>(op.grad.table.row(table_row(op.grad, row))), grad.size()}, grad);
  }
}

void run(const CrossEntropy& op) {
  StepState& state = *op.state.as<StepState>();
  const float common = op.batch.as<MicroBatchState>()->target_weight * state.loss_scale;
  auto* losses = op.losses.as<float>();
  produce(op.dlogits, op.logits.rows, [&](int64_t row) {
    const int32_t target = op.targets.as<int32_t>()[row];
    if (!op.is_piece) losses[2 * row] = losses[2 * row + 1] = 0;
    if (target < 0) return Row(op.logits.cols);
    if (target >= op.vocab + (op.is_piece ? 1 : 0))
      throw Error("cross_entropy: target {} in a vocabulary of {}", target, op.vocab);

    Row values = read_row(op.logits, row);
    values.resize(op.vocab);
    const float target_logit = op.is_piece ? 0 : values[target];
    const float shift = op.is_piece ? losses[2 * row] : *std::max_element(values.begin(), values.end());
    for (float& value : values) value = exponential(value - shift);
    float sum = 1;
    if (!op.is_piece) {
      sum = static_cast<float>(std::accumulate(values.begin(), values.end(), 0.0));
      losses[2 * row] = shift + std::log(sum);
      losses[2 * row + 1] = losses[2 * row] - target_logit;
    }

    const float weight = op.weights ? common * op.weights.as<float>()[row] : common;
    for (float& value : values) value *= weight / sum;
    if (target < op.vocab) values[target] -= weight;
    values.resize(op.logits.cols);
    return values;
  });
  for (int64_t row = 0; op.adds_loss && row < op.logits.rows; ++row) state.loss_sum += losses[2 * row + 1];
  if (op.then.x) run(op.then);
}

}  // namespace quaver::cpu
