#include "optim/newton_schulz.h"

#include <array>
#include <span>

namespace quaver {
namespace {

// A step multiplies X by P = constant * I + linear * R + quadratic * R^2.
struct Coefficients {
  float constant, linear, quadratic;
};

// Each is the quintic that comes nearest to 1 over the range that the step before leaves, with 2% to spare
// for rounding.
constexpr std::array<Coefficients, 4> kIterationSteps = {{{7.9867F, -21.651F, 15.2143F},
                                                          {3.8694F, -2.7082F, 0.4913F},
                                                          {3.3281F, -2.4041F, 0.4703F},
                                                          {2.3433F, -1.6592F, 0.3941F}}};

// Every square matrix here is a polynomial in R. So they all commute, and each product is symmetric.
class Iterator {
 public:
  Iterator(Device& device, const Iteration& iteration) : device_(device), iteration_(iteration) {}

  Tensor take(std::span<const Coefficients> steps, const Tensor& x) const {
    Tensor r = gram_of(x);
    Tensor p = polynomial(steps.front(), r);
    Tensor all = p;
    for (const Coefficients& step : steps.subspan(1)) {
      r = product(p, product(r, p));
      p = polynomial(step, r);
      all = product(all, p);
    }
    return multiplied(x, all);
  }

 private:
  static StackedInput square(const Tensor& stack) { return {stack, Stacking::symmetric}; }

  Tensor result_of(StackedGemm gemm, int64_t rows, int64_t cols) const {
    gemm.count = iteration_.count;
    gemm.out = device_.allocate(gemm.a.data.dtype, rows, cols);
    device_.run(gemm);
    return gemm.out;
  }

  Tensor gram_of(const Tensor& x) const {
    const StackedInput input{x, iteration_.reduces_rows ? Stacking::transposed : Stacking::rows};
    const int64_t side = iteration_.reduces_rows ? x.cols : x.rows / iteration_.count;
    Tensor r = result_of({.a = input, .b = input, .symmetric = true}, iteration_.count * side, side);
    if (iteration_.peers != nullptr) iteration_.peers->sum(r);
    return r;
  }

  Tensor polynomial(const Coefficients& step, const Tensor& r) const {
    return result_of({.a = square(r),
                      .b = square(r),
                      .symmetric = true,
                      .alpha = step.quadratic,
                      .addend = r,
                      .beta = step.linear,
                      .diagonal = step.constant},
                     r.rows, r.cols);
  }

  Tensor product(const Tensor& a, const Tensor& b) const {
    return result_of({.a = square(a), .b = square(b), .symmetric = true}, a.rows, a.cols);
  }

  Tensor multiplied(const Tensor& x, const Tensor& factor) const {
    if (iteration_.reduces_rows) return result_of({.a = {x}, .b = square(factor)}, x.rows, x.cols);
    return result_of({.a = square(factor), .b = {x, Stacking::transposed}}, x.rows, x.cols);
  }

  Device& device_;
  Iteration iteration_;
};

}  // namespace

Tensor orthogonalize(Device& device, Tensor x, const Iteration& iteration) {
  // Rounding gives R negative eigenvalues, which each step on R alone multiplies by the square of its
  // constant. So the Gram form starts again from X after two steps.
  const std::size_t run = iteration.gram ? 2 : 1;
  const Iterator iterator(device, iteration);
  for (std::size_t first = 0; first < kIterationSteps.size(); first += run)
    x = iterator.take(std::span(kIterationSteps).subspan(first, run), x);
  return x;
}

}  // namespace quaver
