#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/ops/op.h"

// Our own FP8 GEMM, with the next op in its epilogue. It takes per-tensor scales, fast accumulation and
// BF16 activations. For a product alone, cuBLASLt is about 15% faster.
namespace quaver::cuda::fused {

// With a bias, which slows cuBLASLt more than that.
void run(const Launch& launch, const Gemm& op);
void run(const Launch& launch, const GemmActivate& op);
void run(const Launch& launch, const GemmActivateGrad& op);
void run(const Launch& launch, const GemmCrossEntropy& op);

}  // namespace quaver::cuda::fused
