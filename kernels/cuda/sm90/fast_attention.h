#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/ops/attention.h"

// Our own attention on the tensor cores, for BF16 heads of width 64 or 128.
namespace quaver::cuda::fast {

bool takes(const Attention& op);
bool takes(const AttentionGrad& op);

void run(const Launch& launch, const Attention& op);
// If `dkv` is present, dk and dv go to its FP8 forms and column sums instead, side by side. If `back` has
// angles, dk is first turned back by them.
void run(const Launch& launch, const AttentionGrad& op, const CastOut& dkv = {}, const Rotate& back = {});

}  // namespace quaver::cuda::fast
