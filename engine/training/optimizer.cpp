#include "engine/training/optimizer.h"

#include <algorithm>
#include <cstddef>

#include "core/error.h"

namespace quaver {

Optimizer::Optimizer(Device& device, const Config& config, ParameterStore& parameters,
                     const ScaleTable& scales)
    : scales_(scales), gradients_(parameters.own_gradients()), seed_(config.run.seed) {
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
    trained_.push_back(allocate(device, parameter, parameter.scaled && settings.level >= OptimizerLevel::o2));
  }
  if (std::ranges::none_of(parameters.all(), &Parameter::trainable))
    throw InputError("model.freeze leaves no parameter to train");
}

Optimizer::Trained Optimizer::allocate(Device& device, Parameter& parameter, bool scaled_moments) {
  Trained trained{&parameter, parameter.final_gradient(),
                  device.zeros(scaled_moments ? DType::e4m3 : DType::f32, parameter.rows, parameter.cols),
                  device.zeros(scaled_moments ? DType::f16 : DType::f32, parameter.rows, parameter.cols)};
  if (!scaled_moments) return trained;
  trained.moment_scales = device.place(MomentScales{});
  const auto field = [&](std::size_t offset) { return float_field(trained.moment_scales, offset); };
  using Scales = MomentScales;
  trained.first_moment.replace_meta(
      ScalingMeta::locked_to({field(offsetof(Scales, first_encode)), field(offsetof(Scales, first_decode)),
                              field(offsetof(Scales, first_bound))},
                             fp8_max(DType::e4m3)));
  trained.second_moment.replace_meta(
      ScalingMeta::locked_to({field(offsetof(Scales, second_encode)), field(offsetof(Scales, second_decode)),
                              field(offsetof(Scales, second_bound))},
                             kLargestSecondMoment));
  // A sum needs no scale, but its amax bounds the moments.
  if (!parameter.reduced)
    trained.gradient.replace_meta(ScalingMeta::locked_to({.amax = field(offsetof(Scales, grad_amax))}, 0));
  return trained;
}

std::vector<Optimizer::Entry> Optimizer::entries() const {
  std::vector<Entry> entries;
  for (const auto& [parameter, gradient, first_moment, second_moment, moment_scales] : trained_)
    entries.push_back({parameter, first_moment.payload(), second_moment.payload(), moment_scales});
  return entries;
}

void Optimizer::entries_changed(Device& device) const {
  for (const Trained& trained : trained_) {
    trained.first_moment.meta().rescale(device);
    trained.second_moment.meta().rescale(device);
  }
}

void Optimizer::measure(Device& device) const {
  if (gradients_) device.run(SumSquares{gradients_, state_});
  for (const Trained& trained : trained_) {
    if (trained.parameter->scaled) device.run(SumSquares{trained.gradient.view(), state_});
  }
}

void Optimizer::step(Device& device, const Tensor& batch_state) const {
  AdamW adamw{.state = state_};
  for (const auto& [parameter, gradient, first_moment, second_moment, moment_scales] : trained_) {
    AdamRules rules = adam_rules_;
    if (parameter->is_vector) rules.weight_decay = 0;  // biases and norms do not decay
    adamw.updates.push_back({.weight = parameter->master,
                             .grad = gradient.view(),
                             .first_moment = first_moment.view(),
                             .second_moment = second_moment.view(),
                             .compute = parameter->compute.target(),
                             .rules = rules,
                             .rounding_key = key_for(seed_, "rounding " + parameter->name)});
  }
  device.run(FinishStep{state_, batch_state, scales_.slots(), step_rules_});
  scales_.update(device, state_);  // first, so that the new weights are cast with the new scales
  if (!trained_.empty()) device.run(adamw);
  for (const Trained& trained : trained_)
    trained.parameter->compute.finish_from(device, trained.parameter->master);
}

}  // namespace quaver
