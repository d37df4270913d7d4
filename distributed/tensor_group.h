#pragma once

#include "distributed/communicator.h"
#include "params/store.h"

namespace quaver {

// Tensor parallelism: everything that travels among the ranks that share each layer.
//
// They all compute the loss and the gradients of the parameters that are not split, but on GPUs not to the
// same bits. The first rank's results serve all, so the copies of those parameters never drift apart.
class TensorGroup final : public Peers {
 public:
  // The communicator has several ranks.
  TensorGroup(Device& device, Communicator& communicator) : device_(device), communicator_(communicator) {}

  int index() const override { return communicator_.world().rank(); }
  int count() const override { return communicator_.world().size(); }
  void sum(const Tensor& partial) const override;
  void scatter_sum(const Tensor& partial) const override;
  void gather(const Tensor& runs) const override;
  void share_amax(const Tensor& slot) const override;

  // Call it before the gradients are measured. It leaves the loss, and the gradients that are not split, on
  // the first rank alone, and zeros on the others: the group's sums then count each once.
  void keep_one_copy(const ParameterStore& parameters, const Tensor& state) const;
  // Call it afterwards. It gives all ranks those gradients, the group's loss and squared gradient norm, and
  // the maxima of `amaxes`: structs of FP32 values that are not negative and, but for amaxes, the same on
  // all.
  void share_results(const ParameterStore& parameters, const Tensor& state,
                     const std::vector<Tensor>& amaxes) const;
  // Gives every rank the first one's scales.
  void share_scales(const ScaleTable& scales) const;

 private:
  Device& device_;
  Communicator& communicator_;
};

}  // namespace quaver
