#pragma once

#include <cmath>

#include "core/portable.h"

// Direct preference optimisation, for one pair of a chosen and a rejected answer.
namespace quaver {

// What a row of the head is to its pair. A pair's rows lie together, from its first chosen token on.
enum PairSide : int32_t { kInNoAnswer, kOpensPair, kChosen, kRejected };

QUAVER_SHARED double sign_of_side(int32_t side) {
  if (side == kInNoAnswer) return 0;
  return side == kRejected ? -1 : 1;
}

// -log sigmoid(margin), where the margin is the chosen answer's reward less the rejected one's.
QUAVER_SHARED double preference_loss(double margin) {
  return log1p(exp(-fabs(margin))) + (margin < 0 ? -margin : 0);
}

// Minus its derivative.
QUAVER_SHARED double preference_slope(double margin) { return 1 / (1 + exp(margin)); }

}  // namespace quaver
