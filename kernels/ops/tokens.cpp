#include "kernels/ops/tokens.h"

#include <fmt/format.h>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

void check_lookup(Checker& check, const Lookup& lookup, DType dtype, const Tensor& rows) {
  check.require(lookup.table.dtype == dtype && lookup.table.cols == rows.cols,
                "a table's type or width is wrong");
  if (lookup.ids) return check.list("ids", lookup.ids, DType::i32, rows.rows);
  check.require(lookup.period > 0 && lookup.period <= lookup.table.rows,
                "the period is longer than the table");
}

}  // namespace

Cost Embed::check() const {
  Checker check("embed");
  check.wide("out", out, out.rows, out.cols);
  for (const Lookup& lookup : lookups) {
    if (lookup.table) check_lookup(check, lookup, out.dtype, out);
  }
  return check.cost() + Cost{.bytes = out.bytes()};
}
std::string Embed::label() const { return fmt::format("embed {}x{}", out.rows, out.cols); }

Cost EmbedGrad::check() const {
  Checker check("embed_grad");
  check.wide("dout", dout, dout.rows, dout.cols);
  check_lookup(check, grad, DType::f32, dout);
  return check.cost();
}
std::string EmbedGrad::label() const { return fmt::format("embed_grad {}x{}", grad.table.rows, dout.cols); }

Cost CrossEntropy::check() const {
  Checker check("cross_entropy");
  check.wide("logits", logits, logits.rows, logits.cols);
  check.require(vocab > 0 && vocab <= logits.cols, "the vocabulary is wider than the logits");
  check.list("targets", targets, DType::i32, logits.rows);
  check.list("losses", losses, DType::f32, 2 * logits.rows);
  if (weights) check.list("weights", weights, DType::f32, logits.rows);
  check.cast_out("dlogits", dlogits, logits.rows, logits.cols);
  check.holds<MicroBatchState>("batch", batch);
  check.holds<StepState>("state", state);
  return check.cost() + then.check_after(dlogits);
}
std::string CrossEntropy::label() const {
  return fmt::format("cross_entropy {}x{}", logits.rows, logits.cols);
}

Cost GemmCrossEntropy::check() const {
  Checker("gemm_cross_entropy").require(loss.logits.data == gemm.out.data, "the logits must be the product");
  Checker("gemm_cross_entropy").require(!loss.is_piece, "a piece's losses come after its product");
  // A fused kernel leaves a maximum and a sum for every 128 columns of a row.
  const Cost partial_sums{.scratch = gemm.out.rows * ceil_div(gemm.out.cols, 128) * 2 * size_of(DType::f32)};
  return gemm.check() + loss.check() + partial_sums;
}
std::string GemmCrossEntropy::label() const { return gemm.label() + " +cross_entropy"; }

}  // namespace quaver
