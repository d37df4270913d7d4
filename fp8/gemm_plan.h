#pragma once

#include "fp8/recipe.h"

namespace quaver {

// What a recipe asks of the linear layers in one part of a model.
struct GemmPlan {
  bool enabled = false;  // if not, `fp8` is all false
  PerGemm fp8{};
  PerGemm fast_accumulation{};
  bool stores_transpose = false;  // the weight keeps both FP8 forms at every level
};

// Outside any stack or head.
GemmPlan default_gemms(const Recipe& recipe);
// In layer `index` of a stack of `layers`.
GemmPlan layer_gemms(const Recipe& recipe, int64_t index, int64_t layers);
GemmPlan head_gemms(const Recipe& recipe);

}  // namespace quaver
