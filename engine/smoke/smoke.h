#pragma once

#include "engine/smoke/block_run.h"

// The sanity matrix: 9 blocks, 7 recipes, 3 types, 2 batch sizes, trained or frozen. Each case's output
// and gradients in FP8 are held against the same block run without FP8.
namespace quaver::smoke {

constexpr Size kSmall = {.hidden = 64, .heads = 2, .sequence = 48};
constexpr Size kFull = {.hidden = 768, .heads = 12, .sequence = 2048};

// An arena that holds any case of this size.
int64_t arena_bytes(Size size);

struct NamedRecipe {
  std::string name;
  Recipe recipe;
  ScaleHooks hooks;
};

std::vector<Subject> all_subjects(Size size);
std::vector<NamedRecipe> all_recipes();

struct Verdict {
  std::string name;   // of the case
  std::string worst;  // the result with the largest error
  double error = 0;   // |result - reference| / |reference|, the residual connection's part left out
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }
};

// One verdict for each recipe.
std::vector<Verdict> judge(Device& device, const Subject& subject, const std::vector<NamedRecipe>& recipes);

}  // namespace quaver::smoke
