// Takes the place of this folder's kernels in a build that is not for a Hopper. No card is then given
// Hopper's rules, so nothing chooses them.
#include "core/error.h"
#include "kernels/cuda/sm90/fast_attention.h"
#include "kernels/cuda/sm90/fused_gemm.h"
#include "kernels/cuda/sm90/stacked_gemm.h"

namespace quaver::cuda {
namespace {

[[noreturn]] void refuse(const std::string& label) {
  throw Error("{}: this build has no sm_90a code", label);
}

}  // namespace

void fast::run(const Launch& /*launch*/, Kernel /*kernel*/, const Attention& op) { refuse(op.label()); }
void fast::run(const Launch& /*launch*/, Kernel /*kernel*/, const AttentionGrad& op,
               const KeyFinish& /*finish*/) {
  refuse(op.label());
}
void fast::run_by_query_head(const Launch& /*launch*/, Kernel /*kernel*/, const AttentionGrad& op) {
  refuse(op.label());
}
void fused::run(const Launch& /*launch*/, const Gemm& op) { refuse(op.label()); }
void fused::run(const Launch& /*launch*/, const GemmActivate& op) { refuse(op.label()); }
void fused::run(const Launch& /*launch*/, const GemmActivateGrad& op) { refuse(op.label()); }
void fused::run(const Launch& /*launch*/, const GemmRotate& op) { refuse(op.label()); }
void fused::run(const Launch& /*launch*/, const GemmCrossEntropy& op) { refuse(op.label()); }
void stacked::run(const Launch& /*launch*/, const StackedGemm& op) { refuse(op.label()); }

}  // namespace quaver::cuda
