#include "optim/newton_schulz.h"

#include <utility>
#include <vector>

namespace quaver {
namespace {

// A step multiplies X by P = kConstant * I + kLinear * R + kQuadratic * R^2.
constexpr float kConstant = 3.4445F;
constexpr float kLinear = -4.775F;
constexpr float kQuadratic = 2.0315F;

// Every square matrix here is a polynomial in R. So they all commute, and each product is symmetric.
class Iterator {
 public:
  Iterator(Device& device, const Iteration& iteration) : device_(device), iteration_(iteration) {}

  Tensor steps(const Tensor& x, int count) const {
    Tensor r = gram_of(x);
    Tensor p = polynomial(r);
    Tensor all = p;
    for (int step = 1; step < count; ++step) {
      r = product(p, product(r, p));
      p = polynomial(r);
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

  Tensor polynomial(const Tensor& r) const {
    return result_of({.a = square(r),
                      .b = square(r),
                      .symmetric = true,
                      .alpha = kQuadratic,
                      .addend = r,
                      .beta = kLinear,
                      .diagonal = kConstant},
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
  // Rounding gives R negative eigenvalues, which each step on R alone makes twelve times as large. So the
  // Gram form starts again from X after two steps.
  const Iterator iterator(device, iteration);
  for (const int count : iteration.gram ? std::vector{2, 3} : std::vector{1, 1, 1, 1, 1})
    x = iterator.steps(x, count);
  return x;
}

}  // namespace quaver
