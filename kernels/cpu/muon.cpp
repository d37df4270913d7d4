#include <cblas.h>

#include <cstring>

#include "core/parallel.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

// One matrix of a stack, as one row.
Tensor layer_of(const Tensor& stack, int64_t index, int64_t count) {
  return stack.reshaped(count, stack.size() / count).row_range(index, 1);
}

}  // namespace

void run(const MuonMomentum& op) {
  const StepState& state = *op.state.as<StepState>();
  const int64_t count = std::ssize(op.matrices);
  parallel_for(count, 1, [&](int64_t index, int64_t /*last*/) {
    const Tensor grad = layer_of(op.matrices[index].grad, 0, 1);
    const Tensor stored = layer_of(op.matrices[index].momentum, 0, 1);
    Row values = read_row(grad, 0);
    Row momentum = read_row(stored, 0);
    const float beta = op.rules.beta_at(state);
    double squares = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] =
          state.skipped != 0 ? 0 : nesterov_direction(beta, values[i] * state.grad_multiplier, momentum[i]);
      squares += double{values[i]} * values[i];
    }
    std::memset(grad.data, 0, grad.bytes());
    write_row(stored, 0, momentum);
    write_row(layer_of(op.directions, index, count), 0, values);
    op.squares.as<float>()[index] = static_cast<float>(squares);
  });
}

void run(const NormalizeStack& op) {
  const int64_t height = op.x.rows / op.squares.size();
  for_each_row(op.x.rows, [&](int64_t row) {
    const float factor = normalizing_factor(op.squares.as<float>()[row / height], op.margin);
    Row values = read_row(op.x, row);
    for (float& value : values) value *= factor;
    write_row(op.y, row, values);
  });
}

void run(const StackedGemm& op) {
  const int64_t rows = op.out.rows / op.count;
  const int64_t cols = op.out.cols;
  parallel_for(op.count, 1, [&](int64_t index, int64_t /*last*/) {
    const Row a = read_row(layer_of(op.a.data, index, op.count), 0);
    const Row b = read_row(layer_of(op.b.data, index, op.count), 0);
    Row out = op.addend ? read_row(layer_of(op.addend, index, op.count), 0) : Row(rows * cols);
    cblas_sgemm(CblasRowMajor, op.a.stacking == Stacking::transposed ? CblasTrans : CblasNoTrans,
                op.b.stacking == Stacking::transposed ? CblasNoTrans : CblasTrans, static_cast<int>(rows),
                static_cast<int>(cols), static_cast<int>(op.reduced()), op.alpha, a.data(),
                static_cast<int>(op.a.data.cols), b.data(), static_cast<int>(op.b.data.cols), op.beta,
                out.data(), static_cast<int>(cols));
    for (int64_t row = 0; row < rows; ++row) {
      if (row < cols) out[row * cols + row] += op.diagonal;
      for (int64_t col = 0; op.symmetric && col < row; ++col) out[col * cols + row] = out[row * cols + col];
    }
    write_row(layer_of(op.out, index, op.count), 0, out);
  });
}

void run(const MuonDescent& op) {
  const StepState& state = *op.state.as<StepState>();
  for (const MuonDescent::Matrix& matrix : op.matrices) {
    produce(matrix.compute, matrix.weight.rows, [&](int64_t row) {
      Row weights = read_row(matrix.weight, row);
      if (state.skipped != 0) return weights;
      const Row direction = read_row(matrix.direction, row);
      const DType dtype = matrix.weight.dtype;
      RandomBits noise{};
      for (int i = 0; i < std::ssize(weights); ++i) {
        if (dtype != DType::f32 && i % 8 == 0)
          noise = rounding_noise(matrix.rounding_key, state.step, matrix.first_row + row, i / 8);
        weights[i] = round_stochastically(matrix.rules.descend(state.lr, weights[i], direction[i]), dtype,
                                          noise.half_word(i % 8));
      }
      write_row(matrix.weight, row, weights);
      return weights;
    });
  }
}

}  // namespace quaver::cpu
