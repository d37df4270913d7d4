#include "engine/training/learner.h"

#include <algorithm>

#include "core/random.h"

namespace quaver {

Learner::Learner(const Config& config, const BatchLayout& layout, Purpose purpose, int64_t micro_batch,
                 std::unique_ptr<Device> device)
    : device_(std::move(device)),
      layout_(layout),
      dtype_(config.precision.dtype),
      recompute_(config.train.recompute),
      recompute_layers_(config.train.recompute_layers.value_or(INT64_MAX)),
      seed_(config.run.seed),
      model_(config.model, layout, config.fp8, config.train.head_chunk) {
  model_.allocate(*device_,
                  {dtype_, config.precision.parameters, config.optimizer.level != OptimizerLevel::o0},
                  purpose == Purpose::train);
  if (purpose == Purpose::train) {
    optimizer_.emplace(*device_, config, model_.parameters(), model_.scales());
    recorded_pass_ = device_->record([this] { forward_backward(); });
    recorded_update_ = device_->record([this] { update(); });
  }
  micro_batch_ = DeviceBatch(*device_, layout, micro_batch);
  batch_state_ = device_->place(MicroBatchState{});
  evaluation_state_ = device_->place(StepState{});
}

void Learner::initialize() {
  model_.parameters().initialize(*device_, seed_);
  weights_changed();
}

void Learner::weights_changed() {
  const bool measure = optimizer_ ? wants_calibration() : !model_.scales().primed();
  model_.parameters().refresh(*device_, measure);
}

Step Learner::step_for(Phase phase, const Tensor& state) const {
  return {.device = *device_,
          .dtype = dtype_,
          .phase = phase,
          .recompute = recompute_,
          .recompute_layers = recompute_layers_,
          .samples = micro_batch_.samples,
          .batch = batch_state_,
          .state = state};
}

bool Learner::wants_calibration() const {
  const ScaleTable& scales = model_.scales();
  return scales.delayed() && scales.recipe().calibrate && !scales.primed();
}

void Learner::for_each_micro_batch(const Batch& batch, int64_t samples, const std::function<void()>& pass) {
  MicroBatchState state{.dropout_key = random_u64(key_for(seed_, "dropout"), 0, steps_done_),
                        .target_weight = 1 / static_cast<float>(std::max<int64_t>(count_targets(batch), 1))};
  for (int64_t first = 0; first < samples; first += micro_batch()) {
    state.first_sample = static_cast<uint32_t>(first);
    device_->upload(batch_state_, &state);
    micro_batch_.upload(*device_, batch, first);
    pass();
  }
}

void Learner::forward_backward() const {
  model_.run(step_for(Phase::train, optimizer_->state()), micro_batch_);
}

void Learner::update() const { optimizer_->step(*device_, batch_state_); }

void Learner::calibrate(const Batch& batch) {
  // The pass runs at the real loss scale, and then its loss and gradients are thrown away.
  const StepState before = state();
  for_each_micro_batch(batch, micro_batch(),
                       [&] { model_.run(step_for(Phase::calibrate, optimizer_->state()), micro_batch_); });
  model_.parameters().clear_gradients(*device_);
  device_->upload(optimizer_->state(), &before);
}

void Learner::accumulate(const Batch& batch) {
  if (wants_calibration()) {
    calibrate(batch);
    model_.scales().set_primed();
  }
  for_each_micro_batch(batch, batch.samples, recorded_pass_);
}

StepState Learner::train(const Batch& batch) {
  accumulate(batch);
  recorded_update_();
  const StepState result = state();
  ++steps_done_;
  if (result.updates >= model_.scales().recipe().interval) model_.scales().set_primed();
  return result;
}

std::vector<OpProfile> Learner::profile(const Batch& batch) {
  return device_->profile([&] {
    for_each_micro_batch(batch, batch.samples, [this] { forward_backward(); });
    update();
    ++steps_done_;
  });
}

double Learner::summed_loss(const Batch& batch) {
  const StepState cleared;
  device_->upload(evaluation_state_, &cleared);
  for_each_micro_batch(batch, batch.samples,
                       [&] { model_.run(step_for(Phase::evaluate, evaluation_state_), micro_batch_); });
  return device_->fetch<StepState>(evaluation_state_)[0].loss_sum;
}

std::vector<float> Learner::logits(const Batch& batch, int64_t first, int64_t count, KeyCache* cache) {
  micro_batch_.upload(*device_, batch, 0);
  return device_->read_floats(
      model_.logits(step_for(Phase::evaluate, evaluation_state_), micro_batch_, first, count, cache));
}

std::vector<float> Learner::next_logits(KeyCache& cache, int32_t token) {
  return device_->read_floats(
      model_.next_logits(step_for(Phase::evaluate, evaluation_state_), micro_batch_, cache, token));
}

StepState Learner::state() { return device_->fetch<StepState>(optimizer_->state())[0]; }

void Learner::restore_state(const StepState& state) {
  device_->upload(optimizer_->state(), &state);
  steps_done_ = state.step;
}

}  // namespace quaver
