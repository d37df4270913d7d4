#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/parallel.h"
#include "kernels/cpu/exponential.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

struct Matrix {
  int64_t rows;
  int64_t cols;
  Row values;

  Matrix(int64_t height, int64_t width) : rows(height), cols(width), values(height * width) {}
  explicit Matrix(const Tensor& tensor) : rows(tensor.rows), cols(tensor.cols), values(read_all(tensor)) {}
  std::span<float> row(int64_t index) { return std::span(values).subspan(index * cols, cols); }
  void write_to(const Tensor& tensor) {
    for (int64_t index = 0; index < rows; ++index) write_row(tensor, index, row(index));
  }
};

// out += scale * op(a) op(b)
void multiply_add(float scale, const Matrix& a, CBLAS_TRANSPOSE a_op, const Matrix& b, CBLAS_TRANSPOSE b_op,
                  Matrix& out) {
  cblas_sgemm(CblasRowMajor, a_op, b_op, static_cast<int>(out.rows), static_cast<int>(out.cols),
              static_cast<int>(a_op == CblasTrans ? a.rows : a.cols), scale, a.values.data(),
              static_cast<int>(a.cols), b.values.data(), static_cast<int>(b.cols), 1.0F, out.values.data(),
              static_cast<int>(out.cols));
}

// One head of one sample, out of a tensor [B * length, heads * d].
Tensor head_of(const AttentionInputs& in, const Tensor& tensor, int64_t sample, int64_t head) {
  const int64_t length = tensor.rows / in.batch;
  return tensor.row_range(sample * length, length).col_range(head * in.head_dim(), in.head_dim());
}

void hide_keys(const AttentionInputs& in, int64_t sample, int64_t query, std::span<float> scores) {
  int64_t visible = in.causal ? query + 1 : in.keys();
  if (in.key_lengths) visible = std::min<int64_t>(visible, in.key_lengths.as<int32_t>()[sample]);
  std::fill(scores.begin() + visible, scores.end(), kHidden);
  const int64_t row = sample * in.queries() + query;
  for (int64_t key = 0; in.segments && key < visible; ++key) {
    if (in.segments.as<int32_t>()[row] != in.segments.as<int32_t>()[sample * in.keys() + key])
      scores[key] = kHidden;
  }
  for (int64_t key = 0; in.hidden_keys && key < visible; ++key) {
    if (in.hidden_keys.row(row % in.hidden_keys.rows)[key] != std::byte{0}) scores[key] = kHidden;
  }
}

// The softmax [Q, K] of one head, before dropout. `stats` receives the log denominators, if not null.
Matrix probabilities(const AttentionInputs& in, int64_t sample, int64_t head, const Matrix& q,
                     const Matrix& k, float* stats) {
  Matrix scores(q.rows, k.rows);
  multiply_add(in.scale, q, CblasNoTrans, k, CblasTrans, scores);
  const Row bias = in.bias ? read_row(in.bias, head) : Row{};
  for (int64_t query = 0; query < q.rows; ++query) {
    const std::span<float> row = scores.row(query);
    if (in.bias) add_to(row, std::span(bias).subspan(q.rows - 1 - query, k.rows));
    hide_keys(in, sample, query, row);
    const float largest = *std::max_element(row.begin(), row.end());
    const float shift = largest == kHidden ? 0 : largest;
    for (float& score : row) score = exponential(score - shift);
    const float sum = std::accumulate(row.begin(), row.end(), 0.0F);
    const float inverse = sum == 0 ? 0 : 1 / sum;
    for (float& score : row) score *= inverse;
    if (stats != nullptr) stats[query] = shift + std::log(sum);
  }
  return scores;
}

void drop(const AttentionInputs& in, int64_t sample, int64_t head, Matrix& matrix) {
  for (int64_t query = 0; query < matrix.rows; ++query) {
    apply_dropout(in.dropout, (sample * in.heads + head) * matrix.rows + query, matrix.row(query));
  }
}

// The gradients of one key head of one sample, and of the query heads that read it.
void key_head_grads(const AttentionGrad& op, int64_t sample, int64_t kv_head) {
  const AttentionInputs& in = op.in;
  const Matrix k(head_of(in, in.k, sample, kv_head));
  const Matrix v(head_of(in, in.v, sample, kv_head));
  Matrix dk(k.rows, k.cols);
  Matrix dv(k.rows, k.cols);
  const int64_t group = in.heads / in.kv_heads();
  for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    const Matrix q(head_of(in, in.q, sample, head));
    const Matrix dout(head_of(in, op.dout, sample, head));
    Matrix weights = probabilities(in, sample, head, q, k, nullptr);
    Matrix dscores(q.rows, k.rows);
    multiply_add(1, dout, CblasNoTrans, v, CblasTrans, dscores);
    drop(in, sample, head, dscores);
    for (int64_t query = 0; query < q.rows; ++query) {
      const std::span<float> p = weights.row(query);
      const std::span<float> grad = dscores.row(query);
      const float expected = std::inner_product(p.begin(), p.end(), grad.begin(), 0.0F);
      for (int64_t key = 0; key < k.rows; ++key) grad[key] = p[key] * (grad[key] - expected);
      if (op.dbias) add_to({op.dbias.row_range(head, 1).as<float>() + q.rows - 1 - query, grad.size()}, grad);
    }
    drop(in, sample, head, weights);
    multiply_add(1, weights, CblasTrans, dout, CblasNoTrans, dv);
    multiply_add(in.scale, dscores, CblasTrans, q, CblasNoTrans, dk);
    Matrix dq(q.rows, q.cols);
    multiply_add(in.scale, dscores, CblasNoTrans, k, CblasNoTrans, dq);
    dq.write_to(head_of(in, op.dq, sample, head));
  }
  dk.write_to(head_of(in, op.dk, sample, kv_head));
  dv.write_to(head_of(in, op.dv, sample, kv_head));
}

}  // namespace

void run(const Attention& op) {
  const AttentionInputs& in = op.in;
  parallel_for(in.batch * in.heads, 1, [&](int64_t index, int64_t /*last*/) {
    const int64_t sample = index / in.heads;
    const int64_t head = index % in.heads;
    const int64_t kv_head = head / (in.heads / in.kv_heads());
    Matrix weights = probabilities(in, sample, head, Matrix(head_of(in, in.q, sample, head)),
                                   Matrix(head_of(in, in.k, sample, kv_head)),
                                   op.stats.as<float>() + index * in.queries());
    drop(in, sample, head, weights);
    Matrix out(in.queries(), in.head_dim());
    multiply_add(1, weights, CblasNoTrans, Matrix(head_of(in, in.v, sample, kv_head)), CblasNoTrans, out);
    out.write_to(head_of(in, op.out.wide, sample, head));
  });
  if (op.out.has_fp8()) run(op.cast());
}

void run(const AttentionGrad& op) {
  const int64_t batch = op.in.batch;
  // All samples add to one head's dbias, so one thread then takes them all, in order.
  parallel_for(op.in.kv_heads() * batch, op.dbias ? batch : 1, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) key_head_grads(op, index % batch, index / batch);
  });
}

void run(const AttentionGradCast& op) {
  run(op.grad);
  if (op.rotate.x) run(op.rotate);
  run(op.cast);
}

}  // namespace quaver::cpu
