#pragma once

#include <functional>

#include "fp8/scaling_tensor.h"
#include "params/placement.h"
#include "params/shard_forms.h"

namespace quaver {

class GradientHooks;
struct Parameter;

// What the store allocates for a parameter on this rank. Its placement says which of these exist.
struct Stored {
  bool scaled = false;  // set by the replacer
  Tensor master;  // what the optimizer updates, or a shard. Its scale is 1, so that files hold true values.
  Tensor grad;    // added to by backward, or a shard of that sum; absent if it is not being trained
  Tensor padded_grad;            // a whole `grad` with the zeros that fill up its shards
  Operand compute;               // what ops read, written once a step
  Device* transposer = nullptr;  // if `compute` lacks the FP8 transpose, which each GEMM then has made for it
  ShardForms shard;              // of a sharded master
  Tensor landing;                // of its shards, if `compute` lies in it for good

  // The builder may set this for a frozen matrix that is read only in FP8. It then has no `master`.
  bool fp8_alone = false;
  Tensor host_master;  // in its place, where no op can read it; see params/host_master.h
};

struct GradientTerm {
  Tensor sum;
  bool blank = false;  // it holds nothing yet, and must be overwritten in place of being added to
};

// The data-parallel ranks, as parameters and update rules see them. All make the same calls.
class WeightExchange {
 public:
  virtual ~WeightExchange() = default;
  // The unit's matrices have their `compute` from the one to the other.
  virtual void acquire(const Unit& unit) = 0;
  virtual void release(const Unit& unit) = 0;
  // Where the pass in progress writes to a sharded gradient. Only one that `may_be_blank` may be.
  virtual GradientTerm gradient_term(const Parameter& matrix, bool may_be_blank) = 0;
  // Among them all. Rank r has shard r of every parameter that is not scaled.
  virtual void run(Payload payload, std::vector<Collective> calls) = 0;
};

// A run of rows.
struct Rows {
  int64_t first = 0;
  int64_t count = 0;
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

  // The height of each shard, padding included.
  int64_t shard_rows() const;
  // What a shard has of this rank's piece of a part, counted from the piece's start.
  Rows rows_in_shard(const Part& part, int shard_index) const;
  // `piece_of` and `slice` for the master and what is shaped like it. A shard may have no rows of a part: the
  // slice is then absent.
  Piece kept_piece(const Part& part) const;
  Tensor kept_slice(const Tensor& buffer, const Part& part) const;
  // The rows of the buffers that the master has, without a shard's padding.
  Rows kept_rows() const;

  // What the optimizer reads, and the forms that it writes. Both are shaped like the master.
  Tensor final_gradient() const;
  Operand& written() { return placement.sharded_master ? shard.own() : compute; }
  const Operand& written() const { return placement.sharded_master ? shard.own() : compute; }

  // A GEMM's way to `compute` and `grad`, wherever they are kept. `add` adds to the tensor that it is given.
  GemmInput by_rows(bool fp8) const;
  GemmInput by_columns(bool fp8) const;
  void add_gradient(const std::function<void(const Tensor&)>& add) const;
  // Likewise for what writes every element, which saves clearing a pass's term and reading it back.
  void write_gradient(const std::function<void(const GradientTerm&)>& write, bool may_be_blank = true) const;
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
