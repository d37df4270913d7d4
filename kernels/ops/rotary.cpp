#include "kernels/ops/rotary.h"

#include <fmt/format.h>

#include "kernels/ops/checker.h"

namespace quaver {
namespace {

void check_head_norm(Checker& check, const HeadNorm& norm, const Rotate& rotate) {
  rotate.check();
  const int64_t width = rotate.angles.cols;
  check.require(width <= kWidestHead, "a head is at most 256 wide");
  check.require(norm.query_heads > 0 && norm.query_heads * width < rotate.x.cols, "there are no key heads");
  check.require(norm.x.data != rotate.x.data, "the norm's input must be kept");
  check.tensor("x", norm.x, rotate.x.dtype, rotate.x.rows, rotate.x.cols);
  check.tensor("q_gamma", norm.q_gamma, norm.x.dtype, 1, width);
  check.tensor("k_gamma", norm.k_gamma, norm.x.dtype, 1, width);
}

}  // namespace

Cost Rotate::check() const {
  Checker check("rotate");
  check.wide("x", x, x.rows, x.cols);
  check.list("angles", angles, DType::f32, angles.size());
  check.require(angles.cols % 2 == 0 && x.cols % angles.cols == 0, "heads must be whole, and of even width");
  check.require(sequence > 0 && sequence <= angles.rows, "the sequence is longer than the table of angles");
  if (positions) check.list("positions", positions, DType::i32, x.rows);
  return check.cost() + Cost{.bytes = x.bytes()};
}
std::string Rotate::label() const { return fmt::format("rotate {}x{}", x.rows, x.cols); }

Cost GemmRotate::check() const {
  Checker("gemm_rotate")
      .require(rotate.x.data == gemm.out.data && rotate.x.stride == gemm.out.stride && !rotate.inverse,
               "the rotation must turn the product forward");
  return gemm.check() + rotate.check();
}
std::string GemmRotate::label() const { return gemm.label() + " +rotate"; }

Cost RotateCast::check() const {
  Checker("rotate").require(rotate.x.data == cast.x.data && rotate.x.stride == cast.x.stride &&
                                rotate.x.rows == cast.x.rows && !cast.y.wide,
                            "x must be the first columns of what is cast, and its only wide form");
  return rotate.check() + cast.check();
}
std::string RotateCast::label() const { return rotate.label() + " +cast"; }

Cost NormRotate::check() const {
  Checker check("norm_rotate");
  check_head_norm(check, norm, rotate);
  check.require(!rotate.inverse, "the rotation must not be inverse");
  return check.cost() + Cost{.bytes = rotate.x.bytes()};
}
std::string NormRotate::label() const { return "norm_" + rotate.label(); }

Cost NormRotateGrad::check() const {
  Checker check("norm_rotate_grad");
  check_head_norm(check, norm, rotate);
  check.require(rotate.inverse, "the rotation must be inverse");
  check.optional("dq_gamma", norm.dq_gamma, DType::f32, 1, norm.q_gamma.cols);
  check.optional("dk_gamma", norm.dk_gamma, DType::f32, 1, norm.k_gamma.cols);
  return check.cost(0, ceil_div(norm.x.rows, kSumRows) * norm.x.cols * size_of(DType::f32)) +
         Cost{.bytes = 2 * rotate.x.bytes()};
}
std::string NormRotateGrad::label() const {
  return fmt::format("norm_rotate_grad {}x{}", norm.x.rows, norm.x.cols);
}

}  // namespace quaver
