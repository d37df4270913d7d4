#include "kernels/choice/kernel.h"

namespace quaver {

std::string_view name_of(Kernel kernel) {
  switch (kernel) {
    case Kernel::only: break;
    case Kernel::sm90_attention: return "sm90_attention";
    case Kernel::sm90_bounded_attention: return "sm90_bounded_attention";
    case Kernel::cudnn_attention: return "cudnn_attention";
    case Kernel::portable_attention: return "portable_attention";
    case Kernel::plain_attention: return "plain_attention";
    case Kernel::sm90_fused_gemm: return "sm90_fused_gemm";
    case Kernel::gemm_then_rest: return "gemm_then_rest";
    case Kernel::sm90_stacked_gemm: return "sm90_stacked_gemm";
    case Kernel::cublas_stacked_gemm: return "cublas_stacked_gemm";
    case Kernel::plain_stacked_gemm: return "plain_stacked_gemm";
    case Kernel::packed_norm: return "packed_norm";
    case Kernel::loose_norm: return "loose_norm";
  }
  return "only";
}

}  // namespace quaver
