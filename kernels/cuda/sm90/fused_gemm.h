#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/ops/op.h"

// Our own FP8 GEMM, with the next op in its epilogue. It takes BF16 activations, and either per-tensor scales
// with fast accumulation or block scales. For a product alone, cuBLASLt is faster.
namespace quaver::cuda::fused {

// With a bias, which slows cuBLASLt more than that.
void run(const Launch& launch, const Gemm& op);
void run(const Launch& launch, const GemmActivate& op);
void run(const Launch& launch, const GemmActivateGrad& op);
void run(const Launch& launch, const GemmRotate& op);
void run(const Launch& launch, const GemmCrossEntropy& op);

// What those call for block scales.
void run_blockwise(const Launch& launch, const GemmActivate& op);
void run_blockwise(const Launch& launch, const GemmActivateGrad& op);
void run_blockwise(const Launch& launch, const GemmCrossEntropy& op);

}  // namespace quaver::cuda::fused
