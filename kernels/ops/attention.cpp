#include "kernels/ops/attention.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

constexpr int64_t kLibrarySlack = 1 << 20;

void check_packing(Checker& check, const AttentionInputs& in) {
  const Packing& packing = in.packing;
  check.require(in.batch == 1 && !in.key_lengths && !in.segments && !in.hidden_keys,
                "packed samples make one run of rows, with no other lengths or masks");
  check.list("query_samples", packing.query_samples, DType::i32, in.q.rows);
  check.list("key_samples", packing.key_samples, DType::i32, in.k.rows);
  check.require(packing.longest > 0, "packed samples need a longest length");
  check.require(
      packing.query_samples.data == packing.key_samples.data || !(in.causal || in.window > 0 || in.bias),
      "only self-attention can have a causal mask, a window or a bias");
}

void check_inputs(Checker& check, const AttentionInputs& in, const Tensor& stats) {
  check.wide("q", in.q, in.q.rows, in.q.cols);
  check.require(in.batch > 0 && in.q.rows % in.batch == 0 && in.k.rows % in.batch == 0,
                "samples are not whole");
  check.require(in.heads > 0 && in.q.cols % in.heads == 0 && in.head_dim() <= kWidestHead,
                "heads must be whole, and at most 256 wide");
  check.require(in.kv_heads() > 0 && in.heads % in.kv_heads() == 0, "key heads must divide query heads");
  check.tensor("k", in.k, in.q.dtype, in.k.rows, in.kv_heads() * in.head_dim());
  check.tensor("v", in.v, in.q.dtype, in.k.rows, in.k.cols);
  check.require(in.queries() == in.keys() || (!in.causal && !in.segments && in.window == 0),
                "the mask needs as many keys as queries");
  if (in.key_lengths) check.list("key_lengths", in.key_lengths, DType::i32, in.batch);
  if (in.segments) check.list("segments", in.segments, DType::i32, in.q.rows);
  check.optional("hidden_keys", in.hidden_keys, DType::u8,
                 in.hidden_keys.rows == in.queries() ? in.queries() : in.q.rows, in.keys());
  if (in.packing) check_packing(check, in);
  const int64_t distances = in.packing ? 2 * in.longest() - 1 : in.queries() + in.keys() - 1;
  if (in.bias) check.list("bias", in.bias, in.q.dtype, in.heads * distances);
  check.require(!in.dropout.samples, "attention's dropout takes its samples from the packing");
  check.dropout(in.dropout, in.packing ? in.dropout.rows_per_sample : in.heads * in.q.rows);
  check.list("stats", stats, DType::f32, in.heads * in.q.rows);
}

double product_flops(const AttentionInputs& in) {
  const double keys = in.packing ? in.packing.mean_keys : static_cast<double>(in.keys());
  const auto window = static_cast<double>(in.window);
  const double seen = in.window > 0 && window < keys ? window * (2 - window / keys) : keys;
  return (in.causal ? 1.0 : 2.0) * static_cast<double>(in.q.size()) * seen;
}

int64_t scores_per_sample(const AttentionInputs& in) { return in.heads * in.queries() * in.keys(); }

// Room for the library's bookkeeping, and for the bias or a mask written out for every score; or for each
// row's bounds and the bias in pairs. The library takes no packed samples.
int64_t forward_scratch(const AttentionInputs& in) {
  const int64_t own = (in.q.rows + in.k.rows) * 16 + in.bias.size() * 4;
  if (in.packing) return kLibrarySlack + own;
  return kLibrarySlack + own +
         (in.segments || in.hidden_keys || in.window > 0 ? in.q.rows * in.keys() * 2 : 0) +
         (in.bias ? scores_per_sample(in) * 2 : 0);
}

std::string shape_of(const AttentionInputs& in) {
  return fmt::format("{}x{}x{}x{}x{}", in.batch, in.heads, in.queries(), in.keys(), in.head_dim());
}

void check_relative(Checker& check, const Tensor& table, const Tensor& buckets, const Tensor& bias) {
  check.wide("the table", table, table.rows, table.cols);
  check.tensor("the bias", bias, table.dtype, table.cols, bias.cols);
  check.list("buckets", buckets, DType::i32, bias.cols);
}

}  // namespace

Cost Attention::check() const {
  Checker check("attention");
  check_inputs(check, in, stats);
  check.require(out.wide && out.wide.dtype == in.q.dtype && !out.column_sums,
                "out needs a wide form of q's type, and has no column sums");
  check.cast_out("out", out, in.q.rows, in.q.cols);
  return check.cost(2 * product_flops(in), forward_scratch(in));
}
Cast Attention::cast() const {
  Cast op{out.wide, out};
  op.y.wide = {};
  return op;
}
std::string Attention::label() const { return "attention " + shape_of(in); }

Cost AttentionGrad::check() const {
  Checker check("attention_grad");
  check_inputs(check, in, stats);
  check.tensor("out", out, in.q.dtype, in.q.rows, in.q.cols);
  check.tensor("dout", dout, out.dtype, out.rows, out.cols);
  check.tensor("dq", dq, out.dtype, out.rows, out.cols);
  check.tensor("dk", dk, out.dtype, in.k.rows, in.k.cols);
  check.tensor("dv", dv, out.dtype, in.k.rows, in.k.cols);
  if (dbias) check.list("dbias", dbias, DType::f32, in.bias.size());
  // FP32 sums of dq and of each row; dk and dv by query head; the score gradients of every sample.
  const int64_t rows = in.batch * in.heads * round_up(in.queries(), 128);
  int64_t scratch = forward_scratch(in) + rows * (round_up(in.head_dim(), 64) + 2) * 4;
  // Quaver's own kernels keep no such sums of dq, and use that room for dk and dv.
  if (in.packing) return check.cost(4 * product_flops(in), scratch);
  if (in.kv_heads() != in.heads) scratch += 2 * in.k.rows * in.q.cols * 2;
  if (dbias || deterministic) scratch += rows * round_up(in.keys(), 128) * 2;
  if (dbias) scratch += scores_per_sample(in) * 4;
  return check.cost(4 * product_flops(in), scratch);
}
std::string AttentionGrad::label() const { return "attention_grad " + shape_of(in); }

Cost AttentionGradCast::check() const {
  const Tensor dkv = cast.x.col_range(std::max<int64_t>(cast.x.cols - 2 * grad.dk.cols, 0), 2 * grad.dk.cols);
  Checker("attention_grad")
      .require(dkv.data == grad.dk.data && dkv.col_range(grad.dk.cols, grad.dk.cols).data == grad.dv.data &&
                   dkv.rows == grad.dk.rows && !cast.y.wide,
               "dk and dv must be the last columns of what is cast, and their only wide form");
  if (!rotate.x) return grad.check() + cast.check();
  Checker("attention_grad")
      .require(rotate.inverse && rotate.x.data == grad.dq.data &&
                   rotate.x.cols == grad.dq.cols + grad.dk.cols &&
                   rotate.x.cols + grad.dv.cols == cast.x.cols && rotate.angles.cols == grad.in.head_dim(),
               "the rotation must turn the heads of dq and dk back");
  if (!norm.x) return grad.check() + RotateCast{rotate, cast}.check();
  // The two sets of partial sums lie side by side.
  Cost finish = NormRotateGrad{norm, rotate}.check();
  finish.scratch = round_up(finish.scratch, 256) + cast.check().scratch;
  return grad.check() + finish + cast.check();
}
std::string AttentionGradCast::label() const { return grad.label() + " +cast"; }

Cost RelativeBias::check() const {
  Checker check("relative_bias");
  check_relative(check, table, buckets, bias);
  return check.cost();
}
std::string RelativeBias::label() const { return "relative_bias"; }

Cost RelativeBiasGrad::check() const {
  Checker check("relative_bias_grad");
  check.require(dtable.dtype == DType::f32, "gradients must be FP32");
  check_relative(check, dtable, buckets, dbias);
  return check.cost();
}
std::string RelativeBiasGrad::label() const { return "relative_bias_grad"; }

}  // namespace quaver
