#include <cmath>

#include "kernels/cpu/exponential.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rows.h"

namespace quaver::cpu {
namespace {

// Every activation is f(z) = z * gate(z). This is the gate, and its derivative.
struct Gate {
  float value;
  float slope;
};

Gate logistic(float x, float dx) {
  const float value = 1 / (1 + exponential(-x));
  return {value, value * (1 - value) * dx};
}

// Calls `body(i, gate of z[i])` for each element, with the choice of kind outside the loop.
template <typename Body>
void for_each_gate(Activation kind, std::span<const float> z, Body body) {
  const auto loop = [&](auto gate) {
    for (std::size_t i = 0; i < z.size(); ++i) body(i, gate(z[i]));
  };
  switch (kind) {
    case Activation::gelu_tanh:  // (1 + tanh(u)) / 2 is the logistic function of 2u
      return loop([](float x) {
        constexpr float kLinear = 2 * 0.79788456F;
        constexpr float kCubic = kLinear * 0.044715F;
        return logistic(x * (kLinear + kCubic * x * x), kLinear + 3 * kCubic * x * x);
      });
    case Activation::gelu_erf:
      return loop([](float x) {
        return Gate{0.5F * (1 + std::erf(x * 0.70710678F)), 0.39894228F * exponential(-0.5F * x * x)};
      });
    case Activation::relu: return loop([](float x) { return Gate{x > 0 ? 1.0F : 0.0F, 0}; });
    case Activation::silu: return loop([](float x) { return logistic(x, 1); });
  }
}

}  // namespace

void run(const Activate& op) {
  const int64_t width = op.gated ? op.x.cols / 2 : op.x.cols;
  const Row bias = read_row(op.bias, 0, op.x.cols);
  produce(op.y, op.x.rows, [&](int64_t row) {
    Row z = read_row(op.x, row);
    add_to(z, bias);
    Row y = op.gated ? Row(z.begin() + width, z.end()) : Row(width, 1);
    for_each_gate(op.kind, std::span(z).first(width),
                  [&](std::size_t i, Gate gate) { y[i] *= z[i] * gate.value; });
    apply_dropout(op.dropout, row, y);
    return y;
  });
  if (op.then.x) run(op.then);
}

void run(const ActivateGrad& op) {
  const int64_t width = op.dy.cols;
  const Row bias = read_row(op.bias, 0, op.x.cols);
  produce(op.dx, op.x.rows, [&](int64_t row) {
    Row z = read_row(op.x, row);
    add_to(z, bias);
    Row dy = read_row(op.dy, row);
    apply_dropout(op.dropout, row, dy);
    Row dz(2 * width);  // for the activation's input, then for the other factor
    for_each_gate(op.kind, std::span(z).first(width), [&](std::size_t i, Gate gate) {
      dz[i] = dy[i] * (gate.value + z[i] * gate.slope);
      dz[width + i] = dy[i] * z[i] * gate.value;
    });
    for (int64_t i = 0; op.gated && i < width; ++i) dz[i] *= z[width + i];
    dz.resize(op.x.cols);
    return dz;
  });
  if (op.then.x) run(op.then);
}

}  // namespace quaver::cpu
