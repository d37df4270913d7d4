#include <cblas.h>

#include "core/parallel.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

// The input as stored, in FP32, with block scales applied.
Row read_input(const GemmInput& input) {
  Row values = read_all(input.data);
  if (input.layout == ScaleLayout::tensor) return values;
  const int64_t width = input.data.cols;
  for_each_row(input.data.rows, [&](int64_t row) {
    for (int64_t k = 0; k < width; ++k) {
      values[row * width + k] *=
          input.scales.as<float>()[block_scale_index(input.layout, input.scales.stride, row, k)];
    }
  });
  return values;
}

float tensor_scale(const GemmInput& input) {
  const bool scaled = is_fp8(input.data.dtype) && input.layout == ScaleLayout::tensor;
  return scaled ? input.scales.as<ScaleSlot>()->scale_inv : 1.0F;
}

}  // namespace

void run(const Gemm& op) {
  const Row a = read_input(op.a);
  const Row b = read_input(op.b);
  const int64_t m = op.out.rows;
  const int64_t n = op.out.cols;
  const int64_t k = op.a.reduced();
  Row product(m * n);

  // Pieces of the longer side, each with enough work to be worth a thread.
  constexpr int64_t kPieceWork = 1 << 22;
  const bool by_rows = m >= n;
  const int64_t grain = round_up(std::max<int64_t>(kPieceWork / (k * (by_rows ? n : m)), 128), 64);
  parallel_for(by_rows ? m : n, grain, [&](int64_t first, int64_t last) {
    const int64_t top = by_rows ? first : 0;
    const int64_t left = by_rows ? 0 : first;
    cblas_sgemm(CblasRowMajor, op.a.transposed ? CblasTrans : CblasNoTrans,
                op.b.transposed ? CblasNoTrans : CblasTrans, static_cast<int>(by_rows ? last - first : m),
                static_cast<int>(by_rows ? n : last - first), static_cast<int>(k), 1.0F,
                &a[op.a.transposed ? top : top * k], static_cast<int>(op.a.data.cols),
                &b[op.b.transposed ? left : left * k], static_cast<int>(op.b.data.cols), 0.0F,
                &product[top * n + left], static_cast<int>(n));
  });

  const float scale = tensor_scale(op.a) * tensor_scale(op.b);
  const Row bias = read_row(op.bias, 0, n);
  for_each_row(m, [&](int64_t row) {
    Row values = op.accumulate ? read_row(op.out, row) : bias;
    for (int64_t col = 0; col < n; ++col) values[col] += scale * product[row * n + col];
    write_row(op.out, row, values);
  });
}

void run(const GemmActivate& op) {
  run(op.gemm);
  run(op.activate);
}

void run(const GemmActivateGrad& op) {
  run(op.gemm);
  run(op.activate);
}

void run(const GemmRotate& op) {
  run(op.gemm);
  run(op.rotate);
}

void run(const GemmCrossEntropy& op) {
  run(op.gemm);
  run(op.loss);
}

}  // namespace quaver::cpu
