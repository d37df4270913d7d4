#include "engine/smoke/smoke.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "core/parallel.h"

namespace quaver::smoke {
namespace {

// Rounding changes a value by 2.7% (root mean square) in E4M3 and by 5.3% in E5M2. The errors of the up
// to twelve casts between a layer's input and a gradient add in squares, to about 9% and 13%; and the
// tolerances are half as much again.
double tolerance_of(const Recipe& recipe) { return recipe.format == Fp8Format::hybrid ? 0.2 : 0.14; }

constexpr std::array kBlockNames = {"LayerNormLinear", "Linear",        "LayerNormMLP",  "GPT layer",
                                    "BERT layer",      "decoder layer", "AMP layer",     "drop path 1.0",
                                    "fused QKV",       "rotary layer",  "parallel layer"};

// NaN if the result is not finite, and infinite if it should have been exactly the reference.
double relative_error(const Result& result, const Result& reference) {
  constexpr int64_t kPiece = 1 << 16;
  const int64_t count = std::ssize(result.values);
  std::vector<std::pair<double, double>> sums(ceil_div(count, kPiece));
  parallel_for(count, kPiece, [&](int64_t first, int64_t last) {
    double errors = 0;
    double squares = 0;
    for (int64_t i = first; i < last; ++i) {
      const double error = result.values[i] - reference.values[i];
      const double own =
          reference.values[i] - (reference.passed_through.empty() ? 0 : reference.passed_through[i]);
      errors += error * error;
      squares += own * own;
    }
    sums[first / kPiece] = {errors, squares};
  });
  double errors = 0;
  double squares = 0;
  for (const auto& [piece_errors, piece_squares] : sums) {
    errors += piece_errors;
    squares += piece_squares;
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

}  // namespace

int64_t arena_bytes(Size size) {
  const int64_t activations = 2 * size.sequence * size.hidden * 400;
  const int64_t weights = size.hidden * size.hidden * 400;
  const int64_t scores = 2 * size.heads * round_up(size.sequence, 128) * round_up(size.sequence, 128) * 4;
  return activations + weights + scores + (8 << 20);
}

std::vector<Subject> all_subjects(Size size) {
  std::vector<Subject> subjects;
  for (std::size_t block = 0; block < kBlockNames.size(); ++block) {
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      for (const int64_t samples : {1, 2}) {
        for (const bool frozen : {false, true})
          subjects.push_back({static_cast<Block>(block), size, dtype, samples, frozen});
      }
    }
  }
  return subjects;
}

std::vector<NamedRecipe> all_recipes() {
  const auto recipe = [](int history, AmaxRule rule, Fp8Format format = Fp8Format::e4m3,
                         bool wide_wgrad = false) {
    return Recipe{.format = format,
                  .amax_history_len = history,
                  .amax_rule = rule,
                  .scale_rule = ScaleRule::pow2,
                  .calibrate = false,
                  .keep_wide = {false, false, wide_wgrad}};
  };
  return {{"plain", recipe(1, AmaxRule::most_recent)},
          {"hybrid", recipe(1, AmaxRule::most_recent, Fp8Format::hybrid)},
          {"wide wgrad", recipe(1, AmaxRule::most_recent, Fp8Format::e4m3, true)},
          {"most_recent of 16", recipe(16, AmaxRule::most_recent)},
          {"max of 16", recipe(16, AmaxRule::max)},
          {"min of 16", recipe(16, AmaxRule::min)},
          {"custom scale",
           recipe(16, AmaxRule::most_recent),
           {.scale = [](float amax, float /*scale*/, float largest) { return largest / amax; }}}};
}

std::vector<Verdict> judge(Device& device, const Subject& subject, const std::vector<NamedRecipe>& recipes) {
  const std::vector<Result> reference = run_block(device, subject, {.enabled = false});
  std::vector<Verdict> verdicts;
  for (const auto& [name, recipe, hooks] : recipes) {
    Verdict verdict{
        .name = fmt::format("{}, {}, {}, batch {}{}", kBlockNames[static_cast<std::size_t>(subject.block)],
                            name, name_of(subject.dtype), subject.samples, subject.frozen ? ", frozen" : ""),
        .tolerance = tolerance_of(recipe)};
    const std::vector<Result> results = run_block(device, subject, recipe, hooks);
    for (std::size_t i = 0; i < results.size() && !std::isnan(verdict.error); ++i) {
      const double error = relative_error(results[i], reference[i]);
      if (error <= verdict.error) continue;
      verdict.error = error;
      verdict.worst = results[i].name;
    }
    verdicts.push_back(std::move(verdict));
  }
  return verdicts;
}

}  // namespace quaver::smoke
