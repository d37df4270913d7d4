#pragma once

#include <memory>
#include <vector>

#include "optim/step_control.h"
#include "optim/update_rule.h"
#include "params/store.h"

namespace quaver {

// A rule, a rate and the roles that it takes. Groups that share a rule are updated in one call of it.
struct UpdateGroup {
  std::shared_ptr<UpdateRule> rule;
  std::vector<Role> roles;
  float rate = 1;  // times the schedule's
  float weight_decay = 0;
};

// The step's control, and the update rules of the parameters.
class Optimizer {
 public:
  // Each trained parameter joins the first group that takes its role.
  Optimizer(Device& device, const StepSettings& settings, const std::vector<UpdateGroup>& groups,
            ParameterStore& parameters, const ScaleTable& scales);

  // Adds the squares of the summed gradients to the state's: of its shards, and with `counts_unsharded`,
  // which one data-parallel rank sets, of all else.
  void measure(Device& device, bool counts_unsharded = true) const;
  // Ends a step whose loss and squares are complete, and leaves everything ready for the next:
  // gradients cleared, scales updated, and the weights' compute forms rewritten.
  void step(Device& device, const Tensor& batch_state) const;
  // Casts the updated weights again, each under a scale that is measured from it.
  void measure_weights(Device& device) const;
  // Call it after writing the rules' state. Files hold only its amaxes, from which its scales follow.
  void state_changed(Device& device) const;

  const StepControl& control() const { return control_; }
  const Tensor& state() const { return control_.state(); }
  const std::vector<Trained>& trained() const { return trained_; }  // in the order of their declaration
  // Those that `measure` finds for rules that need them, which all ranks must share. It may be absent.
  const Tensor& gradient_amaxes() const { return gradient_amaxes_; }

 private:
  struct Work {
    std::shared_ptr<UpdateRule> rule;
    std::vector<Trained> parameters;
  };

  Work& work_of(const std::shared_ptr<UpdateRule>& rule);
  void give_amaxes(Device& device);

  const ScaleTable& scales_;
  StepControl control_;
  Tensor ordinary_gradients_;
  Tensor gradient_amaxes_;
  std::vector<Work> work_;        // by rule
  std::vector<Trained> trained_;  // views of the same tensors
};

}  // namespace quaver
