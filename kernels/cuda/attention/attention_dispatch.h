#pragma once

#include "kernels/cuda/attention/cudnn_attention.h"

namespace quaver::cuda {

// Runs attention in the kernels that kernels/choice names: our own tensor-core kernels, cuDNN, or the plain
// ones.
class AttentionDispatch {
 public:
  explicit AttentionDispatch(cudaStream_t stream) : cudnn_(stream) {}

  void run(const Launch& launch, const Attention& op);
  void run(const Launch& launch, const AttentionGrad& op);
  void run(const Launch& launch, const AttentionGradCast& op);

 private:
  template <typename Pass>
  void run_on_any_card(const Launch& launch, Kernel kernel, const Pass& op);

  CudnnAttention cudnn_;
};

}  // namespace quaver::cuda
