#include <fmt/format.h>

#include "kernels/choice/choice.h"

namespace quaver {
namespace {

Choice choose_norm(const Tensor& x, const CastOut& out, const Card& card) {
  if (!is_16_bit(x.dtype)) return {Kernel::loose_norm, "precision.dtype is fp32"};
  if (tile_norm(x.cols, out, card, false).transposes_apart) {
    return {Kernel::loose_norm,
            fmt::format("the width, {}, needs more shared memory than the card has to transpose it", x.cols)};
  }
  if (!is_packed(x)) {
    return {Kernel::loose_norm, fmt::format("the width, {}, is no multiple of 8", x.cols)};
  }
  return {Kernel::packed_norm};
}

Choice choose_head_norm(const HeadNorm& norm, const Rotate& rotate) {
  const int64_t width = norm.q_gamma.cols;
  if (norm.x.dtype != DType::bf16) return {Kernel::loose_norm, "precision.dtype is not bf16"};
  if (width != 64 && width != 128)
    return {Kernel::loose_norm, fmt::format("heads are {} wide, and not 64 or 128", width)};
  for (const Tensor& x : {norm.x, norm.q_gamma, norm.k_gamma, rotate.x, rotate.angles}) {
    if (!is_packed(x)) return {Kernel::loose_norm, "a tensor is not aligned"};
  }
  return {Kernel::packed_norm};
}

}  // namespace

// 32 rows make a whole 32-byte sector of each transposed column. The widest rows have room for only 16, and a
// short matrix needs the blocks.
NormTiling tile_norm(int64_t width, const CastOut& out, const Card& card, bool fills_card) {
  const auto threads = static_cast<int>(round_up(ceil_div(width, NormTiling::kRun), 32));
  const auto bytes = [&](int rows) { return out.columns ? rows * NormTiling::pitch(threads) : 0; };
  const auto fits = [&](int rows) { return bytes(rows) + NormTiling::kStaticBytes <= card.shared_bytes(); };
  const int rows = width <= kWidestRoomyNorm && fills_card && fits(32) ? 32 : 16;
  return {threads, rows, fits(rows) ? bytes(rows) : 0, !fits(rows)};
}

Choice choose(const AddNorm& op, const Target& target) {
  return choose_norm(op.branch ? op.branch : op.stream, op.y, target.card);
}
Choice choose(const AddNormGrad& op, const Target& target) {
  return choose_norm(op.dy, op.dbranch, target.card);
}

Choice choose(const NormRotate& op, const Target& /*target*/) { return choose_head_norm(op.norm, op.rotate); }
Choice choose(const NormRotateGrad& op, const Target& /*target*/) {
  return choose_head_norm(op.norm, op.rotate);
}

}  // namespace quaver
