#pragma once

#include "fp8/peers.h"
#include "kernels/device.h"

namespace quaver {

// How the iteration takes a stack of matrices X. It reduces over one side, and R is the square of the other.
struct Iteration {
  int64_t count = 1;
  bool reduces_rows = false;  // R is X^T X, and not X X^T
  // Several steps run on R alone before X is multiplied, which is cheaper if the reduced side is the longer.
  bool gram = false;
  const Peers* peers = nullptr;  // if they hold the rest of the reduced side
};

// Four Newton-Schulz steps, in the type of `x`: FP16 or FP32. They take singular values from 0.004 to 1 into
// the range from 0.85 to 1.15, and keep the singular vectors.
Tensor orthogonalize(Device& device, Tensor x, const Iteration& iteration);

}  // namespace quaver
