#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/ops/muon.h"

namespace quaver::cuda::stacked {

// In FP16. Of a symmetric result it writes the tiles of 128 x 128 on and below the diagonal, and of a
// symmetric input it reads only those.
void run(const Launch& launch, const StackedGemm& op);

}  // namespace quaver::cuda::stacked
