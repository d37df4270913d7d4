#include "kernels/ops/norm.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

void check_settings(Checker& check, const NormSettings& norm, const Tensor& x, const Tensor& stats) {
  check.wide("the input", x, x.rows, x.cols);
  check.require(x.cols <= kWidestNorm, "rows are wider than 8192");
  check.require((norm.kind == NormKind::none) == !norm.gamma,
                "gamma must be present exactly for a real norm");
  check.optional("gamma", norm.gamma, x.dtype, 1, x.cols);
  check.list("stats", stats, DType::f32, 2 * x.rows);
  check.dropout(norm.branch_dropout, x.rows);
  check.dropout(norm.output_dropout, x.rows);
}

}  // namespace

Cost AddNorm::check() const {
  Checker check("add_norm");
  const Tensor& x = branch ? branch : stream;
  check_settings(check, norm, x, stats);
  if (branch) {
    check.optional("stream", stream, x.dtype, x.rows, x.cols);
    check.optional("bias", bias, x.dtype, 1, x.cols);
    check.tensor("sum", sum, x.dtype, x.rows, x.cols);
  } else {
    check.require(!sum && !bias, "there is a sum or a bias but no branch");
  }
  check.optional("beta", beta, x.dtype, 1, x.cols);
  check.cast_out("y", y, x.rows, x.cols);
  check.require(!y.column_sums, "y cannot have column sums");
  return check.cost();
}
std::string AddNorm::label() const {
  const Tensor& x = branch ? branch : stream;
  return fmt::format("add_norm {}x{}", x.rows, x.cols);
}

Cost AddNormGrad::check() const {
  Checker check("add_norm_grad");
  check_settings(check, norm, sum, stats);
  check.tensor("dy", dy, sum.dtype, sum.rows, sum.cols);
  check.optional("dresidual", dresidual, sum.dtype, sum.rows, sum.cols);
  const bool shared = dsum && dsum.data == dbranch.wide.data;
  check.require(!shared || !norm.branch_dropout.active(), "dropout makes dbranch differ from dsum");
  if (!shared) check.optional("dsum", dsum, sum.dtype, sum.rows, sum.cols);
  check.cast_out("dbranch", dbranch, sum.rows, sum.cols);
  check.optional("dgamma", dgamma, DType::f32, 1, sum.cols);
  check.optional("dbeta", dbeta, DType::f32, 1, sum.cols);
  const int64_t groups = std::min(kMostNormGroups, ceil_div(sum.rows, kFp8Multiple));
  return check.cost(0, 3 * groups * sum.cols * size_of(DType::f32));
}
std::string AddNormGrad::label() const { return fmt::format("add_norm_grad {}x{}", sum.rows, sum.cols); }

}  // namespace quaver
