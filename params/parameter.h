#pragma once

#include <functional>

#include "fp8/scaling_tensor.h"
#include "params/placement.h"

namespace quaver {

class GradientHooks;
struct Parameter;

// What the store allocates for a parameter on this rank. Its placement says which of these exist.
struct Stored {
  bool scaled = false;  // set by the replacer
  Tensor master;        // what the optimizer updates. Its scale is 1, so that files hold true values.
  Tensor grad;          // added to by backward; absent if it is not being trained
  // On several ranks, a scaled parameter's gradient summed over them all. The payload is only where the
  // master is.
  ScalingTensor reduced;
  Operand compute;               // what ops read, written once a step
  Device* transposer = nullptr;  // if `compute` lacks the FP8 transpose, which each GEMM then has made for it

  // What the optimizer reads.
  ScalingTensor final_gradient() const { return reduced ? reduced : grad; }
};

// Moves what one rank keeps of a matrix to and from the others, at the moment that a GEMM needs it.
class WeightExchange {
 public:
  virtual ~WeightExchange() = default;
  virtual GemmInput read(const Parameter& matrix, Forms form) const = 0;
  // Where the pass in progress adds to its gradient.
  virtual Tensor gradient_term(const Parameter& matrix) = 0;
};

// Where this rank's piece lies within a whole part. A vector counts as a column.
struct Piece {
  int64_t first_row, rows, first_col, cols;
};

// A declaration, its placement, and what that leaves on this rank. Layers write the first, a policy the
// second and the store the third.
struct Parameter : ParameterSpec, Stored {
  Placement placement;
  // Set by the store.
  GradientHooks* hooks = nullptr;
  WeightExchange* exchange = nullptr;

  // The shape of this rank's buffers, padding included. A vector's is one row.
  int64_t own_rows() const { return is_vector() ? 1 : own_outputs(); }
  int64_t own_cols() const {
    return is_vector() ? own_outputs() : cols / placement.split.count(Axis::inputs);
  }
  // Without the padding.
  int64_t own_element_count() const;

  Piece piece_of(const Part& part) const;
  // The part, with the place and the size of this rank's piece within the buffers.
  Part own_part(Part part) const;
  // That piece of any tensor shaped like the buffers.
  Tensor slice(const Tensor& buffer, const Part& part) const;

  // A GEMM's way to `compute` and `grad`, wherever they are kept. `add` adds to the tensor that it is given.
  GemmInput by_rows(bool fp8) const;
  GemmInput by_columns(bool fp8) const;
  void add_gradient(const std::function<void(const Tensor&)>& add) const;
  // Says that this pass has queued the last write to its gradient, which runs its hooks.
  void gradient_ready() const;

 private:
  void require_acquired() const;
  int64_t own_outputs() const {
    return round_up(ceil_div(outputs(), placement.split.count(Axis::outputs)), multiple);
  }
};

// The wide form or the gradient of a parameter that may not exist.
inline Tensor values_of(const Parameter* parameter) {
  return parameter != nullptr ? parameter->compute.wide() : Tensor{};
}
inline Tensor grad_of(const Parameter* parameter) {
  return parameter != nullptr ? parameter->grad : Tensor{};
}

}  // namespace quaver
