#pragma once

#include <string>
#include <vector>

#include "optim/optimizer.h"
#include "params/replacer.h"

namespace quaver {

struct RoutedParameter {
  std::string name;
  int64_t elements = 0;  // with the pieces of the ranks that share its layer
  Replacement replacement;
};

// What one rank holds for the matrices that it updates and that O1 and above scale, from its tensors' sizes.
struct MatrixBytes {
  int64_t elements = 0;
  int64_t master = 0;
  int64_t moments = 0;
  // Working copies.
  int64_t gradient_sum = 0;  // over the micro-batches
  int64_t gemm_forms = 0;
};

// Where the replacer sent each parameter, and what the matrices cost.
struct ParameterReport {
  std::vector<RoutedParameter> parameters;
  MatrixBytes held;
  int64_t matrix_elements = 0;  // of all those matrices, whoever updates them
};

ParameterReport report_parameters(const ParameterStore& parameters, const Optimizer& optimizer);

}  // namespace quaver
