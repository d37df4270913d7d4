#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/error.h"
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

// One sample's rows.
struct Sample {
  int64_t index, first_query, queries, first_key, keys;

  // One head of a tensor with a row for each query, or for each key.
  Tensor of_queries(const AttentionInputs& in, const Tensor& tensor, int64_t head) const {
    return tensor.row_range(first_query, queries).col_range(head * in.head_dim(), in.head_dim());
  }
  Tensor of_keys(const AttentionInputs& in, const Tensor& tensor, int64_t head) const {
    return tensor.row_range(first_key, keys).col_range(head * in.head_dim(), in.head_dim());
  }
};

// Those that have both queries and keys.
std::vector<Sample> samples_of(const AttentionInputs& in) {
  std::vector<Sample> samples;
  if (!in.packing) {
    for (int64_t index = 0; index < in.batch; ++index)
      samples.push_back({index, index * in.queries(), in.queries(), index * in.keys(), in.keys()});
    return samples;
  }
  // Unsigned, filler comes last in order too.
  const auto* queries = in.packing.query_samples.as<uint32_t>();
  const auto* keys = in.packing.key_samples.as<uint32_t>();
  for (int64_t first = 0; first < in.q.rows && static_cast<int32_t>(queries[first]) >= 0;) {
    const int64_t end = std::upper_bound(queries, queries + in.q.rows, queries[first]) - queries;
    const auto [first_key, end_key] = std::equal_range(keys, keys + in.k.rows, queries[first]);
    if (end - first > in.longest()) throw Error("attention: a sample is longer than the longest");
    if (end_key > first_key)
      samples.push_back({queries[first], first, end - first, first_key - keys, end_key - first_key});
    first = end;
  }
  return samples;
}

// Rows that belong to no sample are zero.
void clear_if_packed(const AttentionInputs& in, std::initializer_list<Tensor> results) {
  for (const Tensor& result : results) {
    for (int64_t row = 0; in.packing && row < result.rows; ++row) write_row(result, row, Row(result.cols));
  }
}

void hide_keys(const AttentionInputs& in, const Sample& sample, int64_t query, std::span<float> scores) {
  int64_t visible = in.causal ? query + 1 : sample.keys;
  if (in.key_lengths) visible = std::min<int64_t>(visible, in.key_lengths.as<int32_t>()[sample.index]);
  std::fill(scores.begin() + visible, scores.end(), kHidden);
  for (int64_t key = 0; in.window > 0 && key < visible; ++key) {
    if (std::abs(key - query) >= in.window) scores[key] = kHidden;
  }
  const int64_t row = sample.first_query + query;
  for (int64_t key = 0; in.segments && key < visible; ++key) {
    if (in.segments.as<int32_t>()[row] != in.segments.as<int32_t>()[sample.first_key + key])
      scores[key] = kHidden;
  }
  for (int64_t key = 0; in.hidden_keys && key < visible; ++key) {
    if (in.hidden_keys.row(row % in.hidden_keys.rows)[key] != std::byte{0}) scores[key] = kHidden;
  }
}

// The softmax [Q, K] of one head, before dropout. `stats` receives the log denominators, if not null.
Matrix probabilities(const AttentionInputs& in, const Sample& sample, int64_t head, const Matrix& q,
                     const Matrix& k, float* stats) {
  Matrix scores(q.rows, k.rows);
  multiply_add(in.scale, q, CblasNoTrans, k, CblasTrans, scores);
  const Row bias = in.bias ? read_row(in.bias, head) : Row{};
  for (int64_t query = 0; query < q.rows; ++query) {
    const std::span<float> row = scores.row(query);
    if (in.bias) add_to(row, std::span(bias).subspan(in.longest() - 1 - query, k.rows));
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

void drop_by_factors(const AttentionInputs& in, const Sample& sample, int64_t head, Matrix& matrix) {
  const DropoutMask mask = in.dropout.mask();
  std::vector<uint32_t> keys(matrix.cols);
  for (int64_t key = 0; key < matrix.cols; ++key)
    keys[key] = FactoredDraws::key_word(mask, sample.index, key);
  for (int64_t query = 0; query < matrix.rows; ++query) {
    const uint32_t own =
        FactoredDraws::query_word(FactoredDraws::query_seed(mask, sample.index, query), head * in.longest());
    for (int64_t key = 0; key < matrix.cols; ++key) {
      const bool dropped = own * keys[key] * FactoredDraws::kSpread < FactoredDraws::limit(mask);
      matrix.row(query)[key] *= dropped ? 0 : mask.survivor_scale;
    }
  }
}

void drop(const AttentionInputs& in, const Sample& sample, int64_t head, Matrix& matrix) {
  if (in.dropout.active() && in.factored_draws) return drop_by_factors(in, sample, head, matrix);
  for (int64_t query = 0; query < matrix.rows; ++query)
    apply_dropout(in.dropout, (sample.index * in.heads + head) * in.longest() + query, matrix.row(query));
}

// The gradients of one key head of one sample, and of the query heads that read it.
void key_head_grads(const AttentionGrad& op, const Sample& sample, int64_t kv_head) {
  const AttentionInputs& in = op.in;
  const Matrix k(sample.of_keys(in, in.k, kv_head));
  const Matrix v(sample.of_keys(in, in.v, kv_head));
  Matrix dk(k.rows, k.cols);
  Matrix dv(k.rows, k.cols);
  const int64_t group = in.heads / in.kv_heads();
  for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    const Matrix q(sample.of_queries(in, in.q, head));
    const Matrix dout(sample.of_queries(in, op.dout, head));
    Matrix weights = probabilities(in, sample, head, q, k, nullptr);
    Matrix dscores(q.rows, k.rows);
    multiply_add(1, dout, CblasNoTrans, v, CblasTrans, dscores);
    drop(in, sample, head, dscores);
    for (int64_t query = 0; query < q.rows; ++query) {
      const std::span<float> p = weights.row(query);
      const std::span<float> grad = dscores.row(query);
      const float expected = std::inner_product(p.begin(), p.end(), grad.begin(), 0.0F);
      for (int64_t key = 0; key < k.rows; ++key) grad[key] = p[key] * (grad[key] - expected);
      if (op.dbias)
        add_to({op.dbias.row_range(head, 1).as<float>() + in.longest() - 1 - query, grad.size()}, grad);
    }
    drop(in, sample, head, weights);
    multiply_add(1, weights, CblasTrans, dout, CblasNoTrans, dv);
    multiply_add(in.scale, dscores, CblasTrans, q, CblasNoTrans, dk);
    Matrix dq(q.rows, q.cols);
    multiply_add(in.scale, dscores, CblasNoTrans, k, CblasNoTrans, dq);
    dq.write_to(sample.of_queries(in, op.dq, head));
  }
  dk.write_to(sample.of_keys(in, op.dk, kv_head));
  dv.write_to(sample.of_keys(in, op.dv, kv_head));
}

}  // namespace

void run(const Attention& op) {
  const AttentionInputs& in = op.in;
  const std::vector<Sample> samples = samples_of(in);
  clear_if_packed(in, {op.out.wide});
  if (in.packing) std::fill_n(op.stats.as<float>(), op.stats.size(), kHidden);
  parallel_for(std::ssize(samples) * in.heads, 1, [&](int64_t index, int64_t /*last*/) {
    const Sample& sample = samples[index / in.heads];
    const int64_t head = index % in.heads;
    const int64_t kv_head = head / (in.heads / in.kv_heads());
    float* stats =
        op.stats.as<float>() + (in.packing ? head * in.queries() + sample.first_query : index * in.queries());
    Matrix weights = probabilities(in, sample, head, Matrix(sample.of_queries(in, in.q, head)),
                                   Matrix(sample.of_keys(in, in.k, kv_head)), stats);
    drop(in, sample, head, weights);
    Matrix out(sample.queries, in.head_dim());
    multiply_add(1, weights, CblasNoTrans, Matrix(sample.of_keys(in, in.v, kv_head)), CblasNoTrans, out);
    out.write_to(sample.of_queries(in, op.out.wide, head));
  });
  if (op.out.slot) run(op.cast());
}

void run(const AttentionGrad& op) {
  const std::vector<Sample> samples = samples_of(op.in);
  const int64_t count = std::ssize(samples);
  clear_if_packed(op.in, {op.dq, op.dk, op.dv});
  if (count == 0) return;
  // All samples add to one head's dbias, so one thread then takes them all, in order.
  parallel_for(op.in.kv_heads() * count, op.dbias ? count : 1, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index)
      key_head_grads(op, samples[index % count], index / count);
  });
}

void run(const AttentionGradCast& op) {
  run(op.grad);
  if (op.rotate.x) op.norm.x ? run(NormRotateGrad{op.norm, op.rotate}) : run(op.rotate);
  run(op.cast);
}

}  // namespace quaver::cpu
