#include "kernels/ops/muon.h"

#include <fmt/format.h>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

DType bf16_or_f32(const Tensor& tensor) { return tensor.dtype == DType::bf16 ? DType::bf16 : DType::f32; }

}  // namespace

Cost MuonMomentum::check() const {
  Checker stored("muon_momentum");  // read and written
  Checker written("muon_momentum");
  const int64_t count = std::ssize(matrices);
  written.require(count > 0, "there are no matrices");
  const int64_t size = matrices.front().grad.size();
  for (const auto& [grad, momentum] : matrices) {
    stored.list("grad", grad, bf16_or_f32(grad), size);
    stored.list("momentum", momentum, bf16_or_f32(momentum), size);
  }
  written.list("directions", directions, bf16_or_f32(directions), count * size);
  written.list("squares", squares, DType::f32, count);
  written.holds<StepState>("state", state);
  return stored.cost() + stored.cost() +
         written.cost(0, count * ceil_div(size, kPiece) * size_of(DType::f32));
}
std::string MuonMomentum::label() const { return "muon momentum"; }

Cost NormalizeStack::check() const {
  Checker check("normalize_stack");
  check.list("squares", squares, DType::f32, squares.size());
  check.require(x.rows % squares.size() == 0 && x.contiguous() && y.contiguous(), "these are no stacks");
  check.wide("x", x, x.rows, x.cols);
  check.wide("y", y, x.rows, x.cols);
  check.require(x.data != y.data || x.bytes() == y.bytes(), "y lies over x, but is of another size");
  return check.cost();
}
std::string NormalizeStack::label() const { return "muon normalize"; }

Cost StackedGemm::check() const {
  Checker check("stacked_gemm");
  check.require(count > 0 && out.rows % count == 0, "the matrices are not whole");
  check.list("out", out, out.dtype == DType::f16 ? DType::f16 : DType::f32, out.size());
  const int64_t rows = out.rows / count;
  const auto check_input = [&](std::string_view name, const StackedInput& input, int64_t height) {
    const bool transposed = input.stacking == Stacking::transposed;
    check.tensor(name, input.data, out.dtype, count * (transposed ? reduced() : height),
                 transposed ? height : reduced());
    check.require(input.data.contiguous() && input.data.data != out.data,
                  "inputs must be dense, and not out");
    check.require(input.stacking != Stacking::symmetric || height == reduced(),
                  "a symmetric input is square");
  };
  check.require(out.dtype == DType::f32 || (rows % 8 == 0 && out.cols % 8 == 0 && reduced() % 8 == 0),
                "in FP16 every side must be a multiple of 8");
  check.require(a.stacking == Stacking::rows || b.stacking == Stacking::transposed ||
                    (symmetric && a.stacking == Stacking::symmetric && b.stacking == Stacking::symmetric),
                "no kernel reads this pair of stackings");
  check_input("a", a, rows);
  check_input("b", b, out.cols);
  check.require(!symmetric || rows == out.cols, "a symmetric result is square");
  if (addend) check.list("addend", addend, out.dtype, out.size());
  return check.cost((symmetric ? 1.0 : 2.0) * static_cast<double>(out.size()) *
                    static_cast<double>(reduced()));
}
std::string StackedGemm::label() const {
  return fmt::format("muon gemm {} of {}x{}x{}{}", count, out.rows / count, out.cols, reduced(),
                     symmetric ? " symmetric" : "");
}

Cost MuonDescent::check() const {
  Checker stored("muon_descent");
  Checker rest("muon_descent");
  rest.holds<StepState>("state", state);
  for (const Matrix& matrix : matrices) {
    const Tensor& weight = matrix.weight;
    stored.wide("weight", weight, weight.rows, weight.cols);
    rest.wide("direction", matrix.direction, weight.rows, weight.cols);
    rest.cast_out("compute", matrix.compute, weight.rows, weight.cols);
    rest.require(!matrix.compute.column_sums, "a weight cannot have column sums");
  }
  return stored.cost() + stored.cost() + rest.cost();
}
std::string MuonDescent::label() const { return "muon descent"; }

}  // namespace quaver
