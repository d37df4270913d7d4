#include <cmath>

#include "core/convert.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

template <typename Term>
float mean_of(int64_t count, Term term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return static_cast<float>(sum / static_cast<double>(count));
}

// The row of `sum`, as stored.
Row add_branch(const AddNorm& op, int64_t row, const Row& bias) {
  if (!op.branch) return read_row(op.stream, row);
  Row sum = read_row(op.branch, row);
  add_to(sum, bias);
  apply_dropout(op.norm.branch_dropout, row, sum);
  if (op.stream) add_to(sum, read_row(op.stream, row));
  round_to(op.sum.dtype, sum);
  write_row(op.sum, row, sum);
  return sum;
}

Row gamma_of(const NormSettings& norm, int64_t width) {
  Row gamma = read_row(norm.gamma, 0, width, 1);
  for (float& value : gamma) value += norm.gamma_offset;
  return gamma;
}

}  // namespace

void run(const AddNorm& op) {
  const NormSettings& norm = op.norm;
  const Tensor& input = op.branch ? op.branch : op.stream;
  const int64_t width = input.cols;
  const Row bias = read_row(op.bias, 0, width);
  const Row gamma = gamma_of(norm, width);
  const Row beta = read_row(op.beta, 0, width);
  produce(op.y, input.rows, [&](int64_t row) {
    Row x = add_branch(op, row, bias);
    const float mean = norm.kind == NormKind::layer ? mean_of(width, [&](int64_t i) { return x[i]; }) : 0;
    const float variance = mean_of(width, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    const float inverse = norm.kind == NormKind::none ? 1 : 1 / std::sqrt(variance + norm.eps);
    op.stats.as<float>()[2 * row] = mean;
    op.stats.as<float>()[2 * row + 1] = inverse;
    for (int64_t i = 0; i < width; ++i)
      x[i] = ((x[i] - mean) * inverse * gamma[i] + beta[i]) * norm.output_scale;
    apply_dropout(norm.output_dropout, row, x);
    return x;
  });
}

void run(const AddNormGrad& op) {
  const NormSettings& norm = op.norm;
  const int64_t width = op.sum.cols;
  const Row gamma = gamma_of(norm, width);
  ColumnSums dgamma(op.dgamma, op.sum.rows);
  ColumnSums dbeta(op.dbeta, op.sum.rows);
  produce(op.dbranch, op.sum.rows, [&](int64_t row) {
    Row grad = read_row(op.dy, row);
    if (op.dresidual && op.residual_is_y) add_to(grad, read_row(op.dresidual, row));
    apply_dropout(norm.output_dropout, row, grad);
    const float mean = op.stats.as<float>()[2 * row];
    const float inverse = op.stats.as<float>()[2 * row + 1];
    Row unit = read_row(op.sum, row);
    Row gamma_terms(width);
    for (int64_t i = 0; i < width; ++i) {
      unit[i] = (unit[i] - mean) * inverse;
      grad[i] *= norm.output_scale;
      gamma_terms[i] = grad[i] * unit[i];
    }
    dgamma.add(row, gamma_terms);
    dbeta.add(row, grad);

    // Normalising removes the gradient's part along the row itself, and a layer norm its mean too.
    for (int64_t i = 0; i < width; ++i) grad[i] *= gamma[i];
    const float shift = norm.kind == NormKind::layer ? mean_of(width, [&](int64_t i) { return grad[i]; }) : 0;
    const float along =
        norm.kind == NormKind::none ? 0 : mean_of(width, [&](int64_t i) { return grad[i] * unit[i]; });
    for (int64_t i = 0; i < width; ++i) grad[i] = (grad[i] - shift - along * unit[i]) * inverse;

    if (op.dresidual && !op.residual_is_y) add_to(grad, read_row(op.dresidual, row));
    if (op.dsum) write_row(op.dsum, row, grad);
    apply_dropout(norm.branch_dropout, row, grad);
    return grad;
  });
  dgamma.finish();
  dbeta.finish();
}

}  // namespace quaver::cpu
