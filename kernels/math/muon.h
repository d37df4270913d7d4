#pragma once

#include "kernels/math/optimizer.h"

// Muon's arithmetic on single elements. optim/muon.cpp has the iteration between them.
namespace quaver {

// The momentum's decay rises linearly over the first updates, while the gradients still change fast.
struct MomentumRules {
  float beta = 0.95F;
  float first_beta = 0.95F;
  int32_t rising_updates = 0;

  QUAVER_SHARED float beta_at(const StepState& state) const {
    if (state.updates > rising_updates) return beta;
    return first_beta +
           (beta - first_beta) * static_cast<float>(state.updates - 1) / static_cast<float>(rising_updates);
  }
};

// Moves the momentum, and returns Nesterov's direction.
QUAVER_SHARED float nesterov_direction(float beta, float grad, float& momentum) {
  momentum = beta * momentum + (1 - beta) * grad;
  return beta * momentum + (1 - beta) * grad;
}

// What takes a matrix with that sum of squares to a norm of 1 / margin. A zero matrix stays zero.
QUAVER_SHARED float normalizing_factor(float squares, float margin) {
  return squares > 0 ? 1 / (std::sqrt(squares) * margin) : 0;
}

struct DescentRules {
  float rate = 1;   // as a multiple of the schedule's
  float scale = 1;  // of the direction
  float weight_decay = 0;

  QUAVER_SHARED float descend(float lr, float weight, float direction) const {
    return weight - lr * rate * (scale * direction + weight_decay * weight);
  }
};

}  // namespace quaver
