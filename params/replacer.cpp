#include "params/replacer.h"

#include <array>

namespace quaver {

std::string_view name_of(Route route) {
  constexpr std::array kNames = {"scaled", "ordinary", "frozen"};
  return kNames[static_cast<std::size_t>(route)];
}

Replacement replacement_of(const Parameter& parameter, const Precision& precision) {
  if (!parameter.trainable) return {Route::frozen, "not trained"};
  if (parameter.is_vector()) return {Route::ordinary, "biases and norms"};
  // A lookup's gradient is sparse, and one scale would flush the rows of rare tokens.
  if (!parameter.gemm_only()) return {Route::ordinary, "tables, tied heads and adapters"};
  if (parameter.own_cols() % kFp8Multiple != 0)
    return {Route::ordinary, "matrices whose width is no multiple of 16"};
  if (!precision.scaled_matrices) return {Route::ordinary, "matrices at level O0"};
  return {Route::scaled, "matrices of linear layers"};
}

bool is_scalable(const Parameter& parameter) {
  return replacement_of(parameter, {.scaled_matrices = true}).route == Route::scaled;
}

void replace_matrices(std::deque<Parameter>& parameters, const Precision& precision) {
  for (Parameter& parameter : parameters)
    parameter.scaled = replacement_of(parameter, precision).route == Route::scaled;
}

}  // namespace quaver
