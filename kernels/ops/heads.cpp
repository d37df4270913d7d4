#include "kernels/ops/heads.h"

#include <fmt/format.h>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

Cost check_means(const char* op, const Tensor& rows, const RowRuns& runs, const Tensor& means) {
  Checker check(op);
  check.wide("the rows", rows, rows.rows, rows.cols);
  check.tensor("the means", means, rows.dtype, means.rows, rows.cols);
  check.list("firsts", runs.firsts, DType::i32, means.rows);
  check.list("counts", runs.counts, DType::i32, means.rows);
  return check.cost();
}

}  // namespace

Cost Tanh::check() const {
  Checker check("tanh");
  check.wide("x", x, x.rows, x.cols);
  check.tensor("y", y, x.dtype, x.rows, x.cols);
  return check.cost();
}
std::string Tanh::label() const { return fmt::format("tanh {}x{}", x.rows, x.cols); }

Cost TanhGrad::check() const {
  Checker check("tanh_grad");
  check.wide("y", y, y.rows, y.cols);
  check.tensor("dy", dy, y.dtype, y.rows, y.cols);
  check.tensor("dx", dx, y.dtype, y.rows, y.cols);
  return check.cost();
}
std::string TanhGrad::label() const { return fmt::format("tanh_grad {}x{}", y.rows, y.cols); }

Cost MeanRows::check() const { return check_means("mean_rows", x, runs, means); }
std::string MeanRows::label() const { return fmt::format("mean_rows {}x{}", x.rows, x.cols); }

Cost MeanRowsGrad::check() const { return check_means("mean_rows_grad", dx, runs, dmeans); }
std::string MeanRowsGrad::label() const { return fmt::format("mean_rows_grad {}x{}", dx.rows, dx.cols); }

Cost WeighPairs::check() const {
  Checker check("weigh_pairs");
  check.list("losses", losses, DType::f32, 2 * losses.rows);
  check.list("sides", sides, DType::i32, losses.rows);
  check.list("references", references, DType::f32, losses.rows);
  check.list("weights", weights, DType::f32, losses.rows);
  check.holds<StepState>("state", state);
  return check.cost(0, losses.rows * size_of(DType::f32));  // each pair's loss, in the row that opens it
}
std::string WeighPairs::label() const { return fmt::format("weigh_pairs {}", losses.rows); }

}  // namespace quaver
