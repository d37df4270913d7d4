#include <cmath>
#include <numeric>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

void turn_row(const Rotate& op, int64_t row, Row& x) {
  const int64_t half = op.angles.cols / 2;
  const Row angles = read_row(op.angles, op.positions ? op.positions.as<int32_t>()[row] : row % op.sequence);
  for (int64_t head = 0; head < op.x.cols; head += 2 * half) {
    for (int64_t i = 0; i < half; ++i) {
      const float sine = op.inverse ? -angles[half + i] : angles[half + i];
      const float first = x[head + i];
      const float second = x[head + half + i];
      x[head + i] = first * angles[i] - second * sine;
      x[head + half + i] = second * angles[i] + first * sine;
    }
  }
}

// The weight of each column.
Row gammas_of(const HeadNorm& norm) {
  const Row both[] = {read_row(norm.q_gamma, 0), read_row(norm.k_gamma, 0)};
  const int64_t width = norm.q_gamma.cols;
  Row gammas(norm.x.cols);
  for (int64_t col = 0; col < norm.x.cols; ++col)
    gammas[col] = both[col / width < norm.query_heads ? 0 : 1][col % width] + norm.gamma_offset;
  return gammas;
}

// Divides a head by its root mean square, and returns one over that.
float normalize_head(std::span<float> head, float eps) {
  const double squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0);
  const float inverse = 1 / std::sqrt(static_cast<float>(squares / static_cast<double>(head.size())) + eps);
  for (float& value : head) value *= inverse;
  return inverse;
}

}  // namespace

void run(const Rotate& op) {
  for_each_row(op.x.rows, [&](int64_t row) {
    Row x = read_row(op.x, row);
    turn_row(op, row, x);
    write_row(op.x, row, x);
  });
}

void run(const NormRotate& op) {
  const int64_t width = op.norm.q_gamma.cols;
  const Row gammas = gammas_of(op.norm);
  for_each_row(op.norm.x.rows, [&](int64_t row) {
    Row x = read_row(op.norm.x, row);
    for (int64_t first = 0; first < op.norm.x.cols; first += width)
      normalize_head(std::span(x).subspan(first, width), op.norm.eps);
    for (std::size_t col = 0; col < x.size(); ++col) x[col] *= gammas[col];
    turn_row(op.rotate, row, x);
    write_row(op.rotate.x, row, x);
  });
}

// With z the normalised head and g its result's gradient, turned back: dgamma = g z, and
// dx = (gamma g - z mean(gamma g z)) / rms.
void run(const NormRotateGrad& op) {
  const HeadNorm& norm = op.norm;
  const int64_t width = norm.q_gamma.cols;
  const Row gammas = gammas_of(norm);
  ColumnSums dgammas[] = {{norm.dq_gamma, norm.x.rows}, {norm.dk_gamma, norm.x.rows}};
  for_each_row(norm.x.rows, [&](int64_t row) {
    Row grad = read_row(op.rotate.x, row);
    turn_row(op.rotate, row, grad);
    Row unit = read_row(norm.x, row);
    Row terms(width);
    for (int64_t first = 0; first < norm.x.cols; first += width) {
      const float inverse = normalize_head(std::span(unit).subspan(first, width), norm.eps);
      double along = 0;
      for (int64_t i = 0; i < width; ++i) {
        terms[i] = grad[first + i] * unit[first + i];
        along += terms[i] * gammas[first + i];
      }
      dgammas[first / width < norm.query_heads ? 0 : 1].add(row, terms);
      const auto mean = static_cast<float>(along / static_cast<double>(width));
      for (int64_t col = first; col < first + width; ++col)
        grad[col] = (grad[col] * gammas[col] - unit[col] * mean) * inverse;
    }
    write_row(op.rotate.x, row, grad);
  });
  for (const ColumnSums& sums : dgammas) sums.finish();
}

void run(const RotateCast& op) {
  run(op.rotate);
  run(op.cast);
}

void run(const RelativeBias& op) {
  const Row table = read_all(op.table);
  const int32_t* buckets = op.buckets.as<int32_t>();
  for_each_row(op.bias.rows, [&](int64_t head) {
    Row bias(op.bias.cols);
    for (int64_t i = 0; i < op.bias.cols; ++i) bias[i] = table[buckets[i] * op.table.cols + head];
    write_row(op.bias, head, bias);
  });
}

void run(const RelativeBiasGrad& op) {
  const int64_t heads = op.dtable.cols;
  const int32_t* buckets = op.buckets.as<int32_t>();
  std::vector<double> sums(op.dtable.size());
  for (int64_t head = 0; head < heads; ++head) {
    const Row dbias = read_row(op.dbias, head);
    for (int64_t i = 0; i < op.dbias.cols; ++i) sums[buckets[i] * heads + head] += dbias[i];
  }
  for (int64_t i = 0; i < op.dtable.size(); ++i) {
    op.dtable.as<float>()[i / heads * op.dtable.stride + i % heads] += static_cast<float>(sums[i]);
  }
}

}  // namespace quaver::cpu
