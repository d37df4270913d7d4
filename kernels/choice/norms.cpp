#include <fmt/format.h>

#include "kernels/choice/choice.h"

namespace quaver {
namespace {

Choice choose_norm(const Tensor& x) {
  if (!is_16_bit(x.dtype)) return {Kernel::loose_norm, "precision.dtype is fp32"};
  if (x.cols > kWidestPackedNorm || !is_packed(x)) {
    return {Kernel::loose_norm,
            fmt::format("the width, {}, is above {} or no multiple of 8", x.cols, kWidestPackedNorm)};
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

Choice choose(const AddNorm& op, const Target& /*target*/) {
  return choose_norm(op.branch ? op.branch : op.stream);
}
Choice choose(const AddNormGrad& op, const Target& /*target*/) { return choose_norm(op.dy); }

Choice choose(const NormRotate& op, const Target& /*target*/) { return choose_head_norm(op.norm, op.rotate); }
Choice choose(const NormRotateGrad& op, const Target& /*target*/) {
  return choose_head_norm(op.norm, op.rotate);
}

}  // namespace quaver
