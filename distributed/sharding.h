#pragma once

#include "distributed/scaled_reducer.h"
#include "fp8/parameters.h"

namespace quaver {

// The rank that keeps each parameter at a ZeRO level, or kEveryRank. Tensors stay whole, so that each keeps
// one scale and rounds as it does on one rank. The largest go first, each to the rank with the least so
// far; rank 0 gets the largest.
std::vector<int> assign_owners(const ParameterStore& parameters, int ranks, int zero);

// Data parallelism over one model: which rank keeps what, and everything that travels in a step.
//   zero 1  Only a parameter's owner has its master and moments. It receives the summed gradient, and
//           sends out the forms that ops read.
//   zero 2  The gradient of a matrix that only GEMMs read goes to its owner as soon as it is computed.
//   zero 3  Such a matrix comes from its owner for each GEMM.
class Sharding final : public WeightExchange {
 public:
  // Marks the parameters, which must not be allocated yet. The communicator has several ranks.
  Sharding(Device& device, Communicator& communicator, ParameterStore& parameters, const ScaleTable& scales,
           int zero, int64_t bucket);

  // Whether forward and backward passes hold collectives.
  bool exchanges_in_passes() const { return zero_ >= 2; }

  // Sums each gradient that the passes have not sent, for whoever updates its parameter.
  void reduce_gradients() const;
  // Gives every rank the step's loss, squared gradient norm and amaxes, so that all decide alike.
  void reduce_statistics(const Tensor& state) const;
  // Call it after the owners have rewritten their weights' forms.
  void share_weights() const;
  // Gives every rank the first one's scales.
  void share_scales() const;

  GemmInput read(const Parameter& matrix, Forms form) const override;
  void add_gradient(const Parameter& matrix, const std::function<void(const Tensor&)>& add) const override;

 private:
  // For each rank, its part of one buffer of gradients, without the matrices that are exchanged.
  std::vector<Tensor> gradient_runs(bool narrow) const;

  Device& device_;
  Communicator& communicator_;
  const ParameterStore& parameters_;
  const ScaleTable& scales_;
  ScaledReducer reducer_;
  int zero_;
  int rank_;
};

}  // namespace quaver
