#include "optim/optimizer.h"

#include <algorithm>

#include "core/error.h"

namespace quaver {
namespace {

const UpdateGroup& group_of(const ParameterSpec& spec, const std::vector<UpdateGroup>& groups) {
  for (const UpdateGroup& group : groups) {
    if (std::ranges::count(group.roles, spec.role) > 0) return group;
  }
  throw Error("no update rule takes {}", spec.name);
}

}  // namespace

Optimizer::Optimizer(Device& device, const StepSettings& settings, const std::vector<UpdateGroup>& groups,
                     ParameterStore& parameters, const ScaleTable& scales)
    : scales_(scales), control_(device, settings), ordinary_gradients_(parameters.unsharded_gradients()) {
  if (std::ranges::none_of(parameters.all(), &Parameter::trainable))
    throw InputError("model.freeze leaves no parameter to train");
  for (Parameter& parameter : parameters.all()) {
    if (!parameter.trainable) continue;
    const UpdateGroup& group = group_of(parameter, groups);
    work_of(group.rule)
        .parameters.push_back({&parameter, parameter.final_gradient(), group.rate, group.weight_decay});
  }
  give_amaxes(device);
  for (Work& work : work_) work.rule->allocate(device, work.parameters);
  for (const Parameter& parameter : parameters.all()) {
    for (const Work& work : work_) {
      const auto found = std::ranges::find(work.parameters, &parameter, &Trained::parameter);
      if (found != work.parameters.end()) trained_.push_back(*found);
    }
  }
}

Optimizer::Work& Optimizer::work_of(const std::shared_ptr<UpdateRule>& rule) {
  const auto found = std::ranges::find(work_, rule, &Work::rule);
  return found != work_.end() ? *found : work_.emplace_back(Work{rule});
}

// A wide sum needs no scale, and gets only an amax.
void Optimizer::give_amaxes(Device& device) {
  std::vector<ScalingTensor*> sums;
  for (Work& work : work_) {
    for (Trained& trained : work.parameters) {
      if (work.rule->needs().gradient_amax && trained.parameter->scaled) sums.push_back(&trained.gradient);
    }
  }
  if (sums.empty()) return;
  gradient_amaxes_ = device.zeros(DType::f32, 1, std::ssize(sums));
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    sums[i]->replace_meta(ScalingMeta::locked_to({.amax = gradient_amaxes_.col_range(i, 1)}, 0));
}

void Optimizer::state_changed(Device& device) const {
  for (const Trained& trained : trained_) {
    for (const NamedState& state : trained.state) state.tensor.meta().rescale(device);
  }
}

void Optimizer::measure(Device& device, bool counts_unsharded) const {
  if (ordinary_gradients_ && counts_unsharded) control_.measure(device, ordinary_gradients_);
  for (const Trained& trained : trained_) {
    const Parameter& parameter = *trained.parameter;
    if (parameter.placement.sharded_master || (parameter.scaled && counts_unsharded))
      control_.measure(device, trained.gradient);
  }
}

void Optimizer::step(Device& device, const Tensor& batch_state) const {
  control_.decide(device, batch_state,
                  scales_);  // first, so that the new weights are cast with the new scales
  for (const Work& work : work_) work.rule->apply(device, work.parameters, state());
  for (const Trained& trained : trained_)
    trained.parameter->written().finish_from(device, trained.parameter->master);
}

void Optimizer::measure_weights(Device& device) const {
  for (const Trained& trained : trained_) {
    Parameter& parameter = *trained.parameter;
    // From the wide form if there is one, as any other writer of the forms casts them.
    const Tensor wide = parameter.written().wide();
    if (parameter.scale) parameter.written().fill_from(device, wide ? wide : parameter.master, true);
  }
}

}  // namespace quaver
