#pragma once

#include <tuple>

#include "optim/muon.h"
#include "optim/newton_schulz.h"

// The steps of Muon's update that are the same for whole matrices and for shards.
namespace quaver {

// This rank's piece of one part of a parameter.
struct MuonMatrix {
  const Trained* trained;
  const Part* part;

  const Parameter& parameter() const { return *trained->parameter; }
  int64_t rows() const { return parameter().own_part(*part).size; }
  int64_t cols() const { return parameter().own_cols(); }
  // The rows of it that this rank keeps, in a buffer shaped like the master.
  Tensor of(const Tensor& buffer) const { return parameter().kept_slice(buffer, *part); }

  // Matrices that agree in this can be stacked.
  auto kind() const { return std::tuple(part->size, parameter().cols, rows(), cols(), parameter().scaled); }
  Iteration iteration(int64_t count) const;
  // Of the largest stack in the iteration.
  int64_t stacked_elements() const;
  // What the iteration runs in.
  DType iteration_type(const MuonSettings& settings) const;
};

// Moves the momenta of matrices whose kept rows have one shape. Returns the stack of their directions there,
// and leaves each one's sum of squares in `squares`.
Tensor move_momenta(Device& device, std::span<const MuonMatrix> matrices, const MuonSettings& settings,
                    const Tensor& step_state, const Tensor& squares);
// That stack over itself, for the iteration. `squares` are those of the whole matrices.
Tensor normalize_directions(Device& device, const Tensor& directions, const Tensor& squares);
// Moves the kept rows against the stack's.
void descend(Device& device, std::span<const MuonMatrix> matrices, const Tensor& directions,
             const MuonSettings& settings, const Tensor& step_state);
// Whether `descend` writes the parameter's forms.
bool has_forms_by_part(const Parameter& parameter);

// The whole update of matrices whose masters are sharded.
void update_shards(Device& device, std::vector<MuonMatrix> matrices, const MuonSettings& settings,
                   const Tensor& step_state);

}  // namespace quaver
