#include <fmt/format.h>

#include "kernels/choice/choice.h"

namespace quaver {
namespace {

constexpr int64_t kFusedTile = 256;

bool is_packed_bf16(const Tensor& x) { return !x || (x.dtype == DType::bf16 && is_packed(x)); }

std::string product_obstacle(const Gemm& op) {
  if (op.b.layout == ScaleLayout::strips) return "the weight's scales are not by tiles";
  if (op.b.layout == ScaleLayout::tensor && !op.fast_accumulation) return "fast accumulation is off";
  if (op.accumulate) return "the product is added to a sum";
  return is_packed_bf16(op.out) && is_packed_bf16(op.bias) ? "" : "precision.dtype is not bf16";
}

template <typename Activating>
std::string activation_obstacle(const Gemm& gemm, const Activating& op, const CastOut& out) {
  std::string product = product_obstacle(gemm);
  if (!product.empty()) return product;
  if (gemm.b.layout != ScaleLayout::tensor || op.then.x) {
    if (gemm.b.layout == ScaleLayout::tensor || !op.then.rows || op.then.rows.dtype != gemm.a.data.dtype ||
        op.then.layout != ScaleLayout::strips)
      return "fp8.recipe is blockwise, and not all of the MLP's GEMMs are in FP8";
    if (op.dropout.active()) return "fp8.recipe is blockwise, and the activation has dropout";
  }
  if (gemm.bias) return "the product has a bias of its own";
  if (gemm.out.rows % kFusedTile != 0 || op.x.rows != gemm.out.rows)
    return fmt::format("a pass has {} tokens, which is no multiple of {}", op.x.rows, kFusedTile);
  if (gemm.out.cols % kFusedTile != 0)
    return fmt::format("the MLP's width, {}, is no multiple of {}", gemm.out.cols, kFusedTile);
  if (!is_fusable(op.kind, op.gated)) return "no fused kernel has this activation";
  if (op.gated && (op.bias || out.column_sums)) return "a gated MLP has a bias";
  return is_packed_bf16(op.x) && is_packed_bf16(op.bias) && is_packed_bf16(out.wide) &&
                 is_packed(op.then.row_scales) && is_packed(op.then.column_scales)
             ? ""
             : "a tensor is not aligned";
}

Choice fused_unless(const Card& card, const Gemm& gemm, std::string obstacle, bool input_fits = true) {
  // No kernel is faster on this card, or at the precision that was asked for.
  if (!card.sm90() || gemm.b.data.dtype != DType::e4m3) return {Kernel::gemm_then_rest};
  if (obstacle.empty() && !input_fits) obstacle = "its input is not E4M3";
  const Kernel kernel = obstacle.empty() ? Kernel::sm90_fused_gemm : Kernel::gemm_then_rest;
  return {kernel, std::move(obstacle)};
}

// For what gains only a little from the fused GEMM. No cause is given, since cuBLASLt is no slow path then.
Choice fused_if_long(const Card& card, const Gemm& op, bool gains) {
  constexpr int64_t kFewestRows = 4096;
  const bool fuses = gains && op.out.rows >= kFewestRows && card.sm90() && op.a.data.dtype == DType::e4m3 &&
                     op.b.data.dtype == DType::e4m3 && op.b.layout == ScaleLayout::tensor &&
                     product_obstacle(op).empty();
  return {fuses ? Kernel::sm90_fused_gemm : Kernel::only};
}

}  // namespace

Choice choose(const Gemm& op, const Target& target) { return fused_if_long(target.card, op, bool{op.bias}); }

Choice choose(const GemmRotate& op, const Target& target) {
  const Tensor& angles = op.rotate.angles;
  return fused_if_long(target.card, op.gemm,
                       (angles.cols == 64 || angles.cols == 128) && is_packed(angles) &&
                           op.gemm.out.cols % angles.cols == 0 && op.rotate.x.rows == op.gemm.out.rows);
}

Choice choose(const GemmActivate& op, const Target& target) {
  return fused_unless(target.card, op.gemm, activation_obstacle(op.gemm, op.activate, op.activate.y),
                      op.gemm.a.data.dtype == DType::e4m3);
}

Choice choose(const GemmActivateGrad& op, const Target& target) {
  return fused_unless(target.card, op.gemm, activation_obstacle(op.gemm, op.activate, op.activate.dx));
}

Choice choose(const GemmCrossEntropy& op, const Target& target) {
  return fused_unless(target.card, op.gemm, product_obstacle(op.gemm), op.gemm.a.data.dtype == DType::e4m3);
}

// The kernels store symmetric results differently, so every product of one iteration must get the same.
// optim/muon.cpp sees to that, by taking FP32 for matrices whose sides are not both multiples of 8.
Choice choose(const StackedGemm& op, const Target& target) {
  if (op.out.dtype != DType::f16)
    return {Kernel::plain_stacked_gemm, "precision.dtype is fp32, or a matrix's side is no multiple of 8"};
  return {target.card.sm90() ? Kernel::sm90_stacked_gemm : Kernel::cublas_stacked_gemm};
}

}  // namespace quaver
