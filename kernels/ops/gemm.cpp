#include "kernels/ops/gemm.h"

#include <fmt/format.h>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

void check_fp8_input(Checker& check, std::string_view name, const GemmInput& input) {
  check.require(!input.transposed, "FP8 inputs cannot be transposed");
  check.fp8(name, input.data, input.data.rows, input.data.cols);
  if (input.layout == ScaleLayout::tensor) return check.holds<ScaleSlot>("a scale", input.scales);
  check.require(input.height() % kFp8Multiple == 0, "blockwise inputs need a multiple of 16 rows");
  const auto [rows, cols] = block_scales_shape(input.layout, input.height(), input.reduced());
  check.list("block scales", input.scales, DType::f32, rows * cols);
}

}  // namespace

Cost Gemm::check() const {
  Checker check("gemm");
  check.require(a.reduced() == b.reduced(), "a and b differ in the reduced dimension");
  if (is_fp8(a.data.dtype)) {
    check_fp8_input(check, "a", a);
    check_fp8_input(check, "b", b);
    check.require(a.data.dtype == DType::e4m3 || b.data.dtype == DType::e4m3, "both inputs are E5M2");
    check.require(b.height() % kFp8Multiple == 0, "an FP8 product's width must be a multiple of 16");
    const bool blockwise = a.layout != ScaleLayout::tensor;
    check.require(blockwise == (b.layout != ScaleLayout::tensor), "only one input is scaled by blocks");
    check.require(a.layout != ScaleLayout::tiles || b.layout != ScaleLayout::tiles, "both inputs are tiled");
    check.require(!blockwise || !fast_accumulation, "block scales rule out fast accumulation");
  } else {
    check.wide("a", a.data, a.data.rows, a.data.cols);
    check.tensor("b", b.data, a.data.dtype, b.data.rows, b.data.cols);
    check.require(out.dtype == a.data.dtype || out.dtype == DType::f32,
                  "out must be FP32 or of the inputs' type");
  }
  check.wide("out", out, a.height(), b.height());
  check.optional("bias", bias, out.dtype, 1, out.cols);
  check.require(!bias || !accumulate, "a bias cannot be added while accumulating");
  return check.cost(2.0 * static_cast<double>(out.size()) * static_cast<double>(a.reduced()));
}

std::string Gemm::label() const {
  return fmt::format("gemm {} {}x{}x{}{}{}", name_of(a.data.dtype), out.rows, out.cols, a.reduced(),
                     bias ? " +bias" : "", accumulate ? " +=" : "");
}

Cost Activate::check() const {
  Checker check("activate");
  check.wide("x", x, x.rows, x.cols);
  check.require(!gated || x.cols % 2 == 0, "a gated input needs an even width");
  check.optional("bias", bias, x.dtype, 1, x.cols);
  check.cast_out("y", y, x.rows, gated ? x.cols / 2 : x.cols);
  check.require(!y.column_sums, "y cannot have column sums");
  check.dropout(dropout, x.rows);
  return check.cost() + then.check_after(y);
}
std::string Activate::label() const { return fmt::format("activate {}x{}", x.rows, x.cols); }

Cost ActivateGrad::check() const {
  Checker check("activate_grad");
  check.wide("dy", dy, dy.rows, dy.cols);
  check.tensor("x", x, dy.dtype, dy.rows, gated ? 2 * dy.cols : dy.cols);
  check.optional("bias", bias, x.dtype, 1, x.cols);
  check.cast_out("dx", dx, x.rows, x.cols);
  check.dropout(dropout, x.rows);
  return check.cost() + then.check_after(dx);
}
std::string ActivateGrad::label() const { return fmt::format("activate_grad {}x{}", x.rows, x.cols); }

Cost GemmActivate::check() const {
  Checker("gemm_activate").require(activate.x.data == gemm.out.data, "the activation must read the product");
  return gemm.check() + activate.check();
}
std::string GemmActivate::label() const { return gemm.label() + " +activate"; }

Cost GemmActivateGrad::check() const {
  Checker("gemm_activate_grad").require(activate.dy.data == gemm.out.data, "dy must be the product");
  return gemm.check() + activate.check();
}
std::string GemmActivateGrad::label() const { return gemm.label() + " +activate_grad"; }

}  // namespace quaver
