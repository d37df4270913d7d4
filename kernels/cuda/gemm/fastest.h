#pragma once

#include <functional>
#include <vector>

#include "kernels/cuda/runtime.h"

namespace quaver::cuda {

// Below this many operations a GEMM takes microseconds, and timing its candidates would not pay.
constexpr double kLeastTimedFlops = 2e9;

// The index of the candidate that runs fastest. Each is run several times, and must not mind that.
std::size_t fastest(cudaStream_t stream, const std::vector<std::function<void()>>& candidates);

}  // namespace quaver::cuda
