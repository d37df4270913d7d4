#include "engine/training/optimizer.h"

#include <algorithm>

#include "core/error.h"

namespace quaver {

Optimizer::Optimizer(Device& device, const Config& config, ParameterStore& parameters,
                     const ScaleTable& scales)
    : scales_(scales),
      gradients_(
          parameters.gradient_run(false, [](const Parameter& parameter) { return parameter.home.here; })),
      seed_(config.run.seed) {
  const OptimizerConfig& settings = config.optimizer;
  const bool fp16 = config.precision.dtype == DType::f16;
  step_rules_ = {.schedule = settings.schedule,
                 .beta1 = settings.betas[0],
                 .beta2 = settings.betas[1],
                 .clip = static_cast<float>(settings.clip),
                 .spike_factor = static_cast<float>(settings.spike_factor),
                 .dynamic_loss_scale = fp16};
  adam_rules_ = {.beta1 = static_cast<float>(settings.betas[0]),
                 .beta2 = static_cast<float>(settings.betas[1]),
                 .eps = static_cast<float>(settings.eps),
                 .weight_decay = static_cast<float>(settings.weight_decay)};
  state_ = device.place(StepState{.loss_scale = fp16 ? static_cast<float>(config.precision.loss_scale) : 1});
  for (Parameter& parameter : parameters.all()) {
    if (!parameter.trainable || !parameter.home.here) continue;
    const bool narrow = parameter.narrow && settings.level >= OptimizerLevel::o2;
    entries_.push_back({&parameter,
                        device.zeros(narrow ? DType::e4m3 : DType::f32, parameter.rows, parameter.cols),
                        device.zeros(narrow ? DType::f16 : DType::f32, parameter.rows, parameter.cols),
                        narrow ? device.place(MomentScales{}) : Tensor{}});
  }
  if (std::ranges::none_of(parameters.all(), &Parameter::trainable))
    throw InputError("model.freeze leaves no parameter to train");
}

void Optimizer::measure(Device& device) const {
  if (gradients_) device.run(SumSquares{gradients_, state_});
  for (const Entry& entry : entries_) {
    if (entry.parameter->narrow) device.run(SumSquares{entry.parameter->grad, state_, entry.moment_scales});
  }
}

void Optimizer::step(Device& device, const Tensor& batch_state) const {
  AdamW adamw{.state = state_};
  for (const auto& [parameter, first_moment, second_moment, moment_scales] : entries_) {
    AdamRules rules = adam_rules_;
    if (parameter->is_vector) rules.weight_decay = 0;  // biases and norms do not decay
    adamw.updates.push_back({.weight = parameter->master,
                             .grad = parameter->grad,
                             .first_moment = first_moment,
                             .second_moment = second_moment,
                             .moment_scales = moment_scales,
                             .compute = parameter->compute.target(),
                             .rules = rules,
                             .rounding_key = key_for(seed_, "rounding " + parameter->name)});
  }
  device.run(FinishStep{state_, batch_state, scales_.slots(), step_rules_});
  scales_.update(device, state_);  // first, so that the new weights are cast with the new scales
  if (!entries_.empty()) device.run(adamw);
  for (const Entry& entry : entries_) entry.parameter->compute.finish_from(device, entry.parameter->master);
}

}  // namespace quaver
