#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

// [first, last)
std::pair<int64_t, int64_t> rows_of_run(const RowRuns& runs, int64_t index, const Tensor& matrix) {
  const int64_t first = runs.firsts.as<int32_t>()[index];
  const int64_t last = first + runs.counts.as<int32_t>()[index];
  if (first < 0 || last > matrix.rows)
    throw Error("mean_rows: rows {} to {} lie outside {}", first, last, matrix.describe());
  return {first, last};
}

}  // namespace

void run(const Tanh& op) {
  for_each_row(op.x.rows, [&](int64_t row) {
    Row values = read_row(op.x, row);
    for (float& value : values) value = std::tanh(value);
    write_row(op.y, row, values);
  });
}

void run(const TanhGrad& op) {
  for_each_row(op.y.rows, [&](int64_t row) {
    const Row y = read_row(op.y, row);
    Row grad = read_row(op.dy, row);
    for (std::size_t i = 0; i < y.size(); ++i) grad[i] *= 1 - y[i] * y[i];
    write_row(op.dx, row, grad);
  });
}

void run(const MeanRows& op) {
  for_each_row(op.means.rows, [&](int64_t index) {
    const auto [first, last] = rows_of_run(op.runs, index, op.x);
    Row sum(op.x.cols);
    for (int64_t row = first; row < last; ++row) add_to(sum, read_row(op.x, row));
    for (float& value : sum) value /= static_cast<float>(std::max<int64_t>(last - first, 1));
    write_row(op.means, index, sum);
  });
}

void run(const MeanRowsGrad& op) {
  for_each_row(op.dmeans.rows, [&](int64_t index) {
    const auto [first, last] = rows_of_run(op.runs, index, op.dx);
    Row share = read_row(op.dmeans, index);
    for (float& value : share) value /= static_cast<float>(std::max<int64_t>(last - first, 1));
    for (int64_t row = first; row < last; ++row) write_row(op.dx, row, share);
  });
}

void run(const WeighPairs& op) {
  const int64_t rows = op.losses.rows;
  const auto* sides = op.sides.as<int32_t>();
  auto* weights = op.weights.as<float>();
  std::fill_n(weights, rows, 0.0F);
  const auto next_pair = [&](int64_t from) {
    return std::find(sides + from, sides + rows, kOpensPair) - sides;
  };
  for (int64_t first = next_pair(0); first < rows;) {
    const int64_t last = next_pair(first + 1);
    double lead = -op.references.as<float>()[first];
    for (int64_t row = first; row < last; ++row)
      lead -= sign_of_side(sides[row]) * op.losses.as<float>()[2 * row + 1];
    op.state.as<StepState>()->loss_sum += static_cast<float>(preference_loss(op.beta * lead));
    const double weight = op.beta * preference_slope(op.beta * lead);
    for (; first < last; ++first) weights[first] = static_cast<float>(sign_of_side(sides[first]) * weight);
  }
}

}  // namespace quaver::cpu
