#include "fp8/gemm_plan.h"

namespace quaver {
namespace {

GemmPlan gemms_where(const Recipe& recipe, bool wanted) {
  GemmPlan plan{.enabled = recipe.enabled && wanted, .fast_accumulation = recipe.fast_accumulation};
  for (const GemmRole role : {kFprop, kDgrad, kWgrad})
    plan.fp8[role] = plan.enabled && !recipe.keep_wide[role];
  return plan;
}

}  // namespace

GemmPlan default_gemms(const Recipe& recipe) { return gemms_where(recipe, true); }

GemmPlan layer_gemms(const Recipe& recipe, int64_t index, int64_t layers) {
  GemmPlan plan =
      gemms_where(recipe, index >= recipe.first_wide_layers && index < layers - recipe.last_wide_layers);
  plan.stores_transpose = index >= layers - recipe.stored_transposes;
  return plan;
}

GemmPlan head_gemms(const Recipe& recipe) { return gemms_where(recipe, recipe.head); }

}  // namespace quaver
