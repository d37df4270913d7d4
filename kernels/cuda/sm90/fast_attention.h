#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/ops/attention.h"

// Our own attention on the tensor cores, for BF16 heads of width 64 or 128.
namespace quaver::cuda::fast {

// What the backward pass does to dk and dv while it holds them.
struct KeyFinish {
  CastOut dkv;           // if present, they go to its FP8 forms and column sums instead, side by side
  Rotate back;           // if it has angles, dk is first turned back by them
  bool wide_dk = false;  // leaves dk out of the first
};

// `kernel` is what kernels/choice gives for the op, and one of ours.
void run(const Launch& launch, Kernel kernel, const Attention& op);
void run(const Launch& launch, Kernel kernel, const AttentionGrad& op, const KeyFinish& finish = {});
// For what deals_by_query_head says. Each query head's dk and dv are rounded to BF16, and summed in FP32.
void run_by_query_head(const Launch& launch, Kernel kernel, const AttentionGrad& op);

}  // namespace quaver::cuda::fast
