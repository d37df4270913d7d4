#include "engine/training/learner.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/random.h"
#include "distributed/policy.h"
#include "engine/training/memory_plan.h"
#include "engine/training/optimizer_setup.h"
#include "kernels/devices/devices.h"

namespace quaver {

int sharding_level(const Config& config) {
  return std::max<int>(config.parallel.zero, config.optimizer.level == OptimizerLevel::o3 ? 1 : 0);
}

Learner::Learner(const Config& config, const BatchLayout& layout, Purpose purpose, int64_t micro_batch,
                 std::unique_ptr<Device> device, const World& world, const Connect& connect)
    : device_(std::move(device)),
      mesh_(world, config.parallel.tensor, config.parallel.ranks_per_host),
      data_links_(mesh_, *device_, purpose == Purpose::train ? connect : nullptr,
                  config.optimizer.level != OptimizerLevel::o0),
      tensor_communicator_(connect_group(mesh_.tensor, *device_, connect)),
      tensor_group_(mesh_.tensor.size() > 1 ? std::make_unique<TensorGroup>(*device_, *tensor_communicator_)
                                            : nullptr),
      config_(config),
      layout_(layout),
      dtype_(config.precision.dtype),
      recompute_(config.train.recompute),
      recompute_layers_(config.train.recompute_layers.value_or(INT64_MAX)),
      seed_(config.run.seed),
      model_(config.model, layout, config.fp8, config.train.head_chunk, tensor_group_.get()) {
  const OptimizerLevel level = config.optimizer.level;
  const Precision precision{.activations = dtype_,
                            .parameters = config.precision.parameters,
                            .scaled_matrices = level != OptimizerLevel::o0,
                            .one_fp8_form = level == OptimizerLevel::o3};
  if (purpose == Purpose::train && mesh_.data.size() > 1) {
    place_parameters(model_.parameters(), precision, mesh_, sharding_level(config));
    sharding_.emplace(*device_, data_links_, model_.parameters(), model_.scales());
  }
  model_.allocate(*device_, precision, purpose == Purpose::train);
  if (sharding_) sharding_->start({config.parallel.bucket, config.parallel.overlap});
  if (purpose == Purpose::train) {
    optimizer_.emplace(*device_, step_settings(config), update_groups(config), model_.parameters(),
                       model_.scales());
    if (config.optimizer.average_steps > 0)
      average_.emplace(*device_, optimizer_->trained(), config.optimizer.average_steps, config.train.steps);
    // The delayed scales take over just after they have been updated.
    if (model_.scales().delayed())
      measuring_updates_ = round_up(config.fp8.calibrate_steps, config.fp8.interval);
    recorded_update_ = device_->record([this] { update(); });
  }
  feeder_.emplace(*device_, config, layout, micro_batch);
  if (purpose == Purpose::train && config.train.sampled_vocab > 0 &&
      config.train.sampled_vocab < config.model.vocab)
    sampler_.emplace(*device_, config, layout, feeder_->is_flat(Phase::train));
  batch_state_ = device_->place(MicroBatchState{});
  evaluation_state_ = device_->place(StepState{});
}

void Learner::initialize() {
  model_.parameters().initialize(*device_, seed_);
  weights_changed();
}

void Learner::weights_changed() {
  const bool measure = optimizer_ ? wants_calibration() : !model_.scales().primed();
  world().waiting_for("the first weights", [&] {
    model_.parameters().refresh(*device_, measure);
    if (sharding_) sharding_->weights().after_update();
    weights_lag_ = sharding_ && sharding_->weights().lags();
    gather_lagging_weights();
    model_.refresh_adapters(*device_);
    if (world().size() > 1) device_->synchronize();
  });
}

void Learner::gather_lagging_weights() {
  if (std::exchange(weights_lag_, false)) sharding_->weights().catch_up();
}

Step Learner::step_for(Phase phase, const Tensor& state) const {
  return {.device = *device_,
          .dtype = dtype_,
          .phase = phase,
          .recompute = recompute_,
          .recompute_layers = recompute_layers_,
          .batch = batch_state_,
          .state = state,
          .candidates = phase == Phase::evaluate ? Tensor{} : candidates_};
}

bool Learner::wants_calibration() const {
  const ScaleTable& scales = model_.scales();
  return scales.delayed() && scales.recipe().calibrate && !scales.primed() && !warming_up_;
}

int64_t Learner::step_targets(const Batch& batch) const {
  return mesh_.data.sum(count_targets(batch), "the next step to begin");
}

std::vector<PassPlan> Learner::cut(const Batch& batch, Phase phase) {
  const auto agree = [this](int64_t passes) {
    if (!sharding_ || !sharding_->exchanges_in()) return passes;
    return std::ranges::max(mesh_.data.gather(passes, "the number of passes"));
  };
  return feeder_->cut(batch, phase, agree, [this](const PassRows& rows) {
    return mesh_.tensor.sum(has_room_for(rows) ? 0 : 1, "the size of a pass") == 0;
  });
}

bool Learner::has_room_for(const PassRows& rows) const {
  const Purpose purpose = optimizer_ ? Purpose::train : Purpose::infer;
  Learner dry(config_, layout_, purpose, micro_batch(), make_dry_device(device_->options()),
              world().projection());
  dry.feeder_->size_blank_passes(rows);
  rehearse(dry, purpose);
  return dry.device_->arena().peak() <= device_->arena().capacity();
}

void Learner::upload(const Batch& batch, const PassPlan& plan, int64_t targets) {
  const MicroBatchState state{
      .dropout_key = random_u64(key_for(seed_, "dropout"), 0, steps_done_),
      .first_sample = static_cast<uint32_t>(mesh_.data.rank() * batch.samples + plan.first),
      .target_weight = 1 / static_cast<float>(std::max<int64_t>(targets, 1))};
  device_->upload(batch_state_, &state);
  pass_ = feeder_->upload(*device_, batch, plan);
}

void Learner::upload_for_training(const Batch& batch, const PassPlan& plan, int64_t targets) {
  upload(batch, plan, targets);
  candidates_ = sampler_ && samples_vocab_ ? sampler_->upload(*device_, batch, plan.first,
                                                              mesh_.data.rank() * batch.samples + plan.first,
                                                              steps_done_, pass_.targets)
                                           : Tensor{};
}

Learner::RecordedPass& Learner::recorded_pass(const PassRows& rows, PassDuties duties) {
  RecordedPass& pass = recorded_passes_[{rows, static_cast<bool>(candidates_), duties}];
  if (!pass.run) pass.run = device_->record([this, duties] { forward_backward(Phase::train, duties); });
  return pass;
}

std::vector<PassDuties> Learner::deal_duties(std::size_t passes, bool ends_step) {
  std::vector<PassDuties> duties(passes);
  duties.front().catches_up = std::exchange(weights_lag_, false);
  duties.back().ends_step = ends_step && (sharding_ || !model_.parameters().hooks().empty());
  return duties;
}

// NCCL wants all ranks to capture a call together, and to launch the graphs of one capture together.
bool Learner::exchange_alike(std::span<const PassPlan> plans, std::span<const PassDuties> duties) const {
  if (!sharding_ || !feeder_->is_flat(Phase::train)) return true;
  std::string sizes;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    const auto [tokens, decoder, head] = plans[i].rows;
    if (sharding_->exchanges_in(duties[i])) sizes += fmt::format("{} {} {},", tokens, decoder, head);
  }
  const std::vector<uint64_t> keys = mesh_.data.gather(key_for(0, sizes), "the sizes of the passes");
  return std::ranges::count(keys, keys.front()) == std::ssize(keys);
}

void Learner::forward_backward(Phase phase, PassDuties duties) {
  if (!feeder_->obstacle().empty()) device_->note_slow_path({"pass", "padded_samples", feeder_->obstacle()});
  const auto pass = [&] { model_.run(step_for(phase, optimizer_->state()), pass_); };
  if (sharding_) return sharding_->train(duties, pass);
  duties.ends_step ? model_.parameters().hooks().announce(pass) : pass();
}

void Learner::update() {
  const Tensor& state = optimizer_->state();
  if (tensor_group_) tensor_group_->keep_one_copy(model_.parameters(), state);
  optimizer_->measure(*device_, mesh_.data.leads());
  if (tensor_group_)
    tensor_group_->share_results(model_.parameters(), state,
                                 {model_.scales().slots(), optimizer_->gradient_amaxes()});
  if (sharding_) sharding_->reduce_statistics(state, optimizer_->gradient_amaxes());
  optimizer_->step(*device_, batch_state_);
  if (measures_scales()) optimizer_->measure_weights(*device_);
  if (sharding_) sharding_->weights().after_update();
  model_.refresh_adapters(*device_);
}

void Learner::average_weights() {
  if (!average_->after_step(*device_, steps_done_ + 1)) return;
  if (!model_.scales().delayed()) {
    for (const Trained& trained : optimizer_->trained()) trained.parameter->written().forget_amax(*device_);
  }
  weights_changed();
}

void Learner::skip_calibration() {
  measuring_updates_ = 0;
  model_.scales().set_primed();
}

void Learner::repeat_calibration(int64_t measuring_updates) {
  measuring_updates_ = updates_done_ + measuring_updates;
  model_.scales().set_primed(false);
}

void Learner::calibrate(const Batch& batch, std::span<const PassPlan> plans, int64_t targets) {
  // Short samples differ too much for one pass to stand for the others.
  if (!feeder_->is_flat(Phase::train)) plans = plans.first(1);
  // The passes run at the real loss scale, and then their loss and gradients are thrown away.
  const StepState before = state();
  gather_lagging_weights();
  for (const PassPlan& plan : plans) {
    upload_for_training(batch, plan, targets);
    forward_backward(Phase::calibrate, {});
  }
  model_.parameters().clear_gradients(*device_);
  device_->upload(optimizer_->state(), &before);
  if (tensor_group_) tensor_group_->share_scales(model_.scales());
  if (sharding_) sharding_->share_scales();  // the first rank has the step's first samples
}

void Learner::accumulate(const Batch& batch) { add_gradients(batch, false); }

void Learner::add_gradients(const Batch& batch, bool ends_step) {
  const int64_t targets = step_targets(batch);
  const std::vector<PassPlan> plans = cut(batch, Phase::train);
  if (wants_calibration()) {
    calibrate(batch, plans, targets);
    model_.scales().set_primed();
  }
  const std::vector<PassDuties> duties = deal_duties(plans.size(), ends_step);
  const bool has_hooks = model_.parameters().hooks().size() > (sharding_ ? sharding_->hook_count() : 0);
  const bool replayable = !has_hooks && exchange_alike(plans, duties);
  for (std::size_t i = 0; i < plans.size(); ++i) {
    upload_for_training(batch, plans[i], targets);
    if (measures_scales()) {
      forward_backward(Phase::measure, duties[i]);
      continue;
    }
    RecordedPass& pass = recorded_pass(plans[i].rows, duties[i]);
    if (pass.runs++ < 2) ++cold_passes_;
    const bool plain = sharding_ ? !sharding_->exchanges_in(duties[i]) : !duties[i].ends_step;
    plain || replayable ? pass.run() : forward_backward(Phase::train, duties[i]);
  }
}

StepState Learner::train(const Batch& batch) {
  StepState result;
  // A GPU's collectives are only queued, so any call that waits for the queue may wait for a rank.
  world().waiting_for("the step to end", [&] {
    add_gradients(batch, true);
    model_.scales().has_hooks() || measures_scales() ? update() : recorded_update_();
    weights_lag_ = sharding_ && sharding_->weights().lags();
    if (average_) average_weights();
    result = state();
  });
  ++steps_done_;
  updates_done_ = result.updates;
  if (result.updates >= model_.scales().recipe().interval) model_.scales().set_primed();
  return result;
}

std::vector<OpProfile> Learner::profile(const Batch& batch) {
  const int64_t targets = step_targets(batch);
  const std::vector<PassPlan> plans = cut(batch, Phase::train);
  const std::vector<PassDuties> duties = deal_duties(plans.size(), true);
  return device_->profile([&] {
    for (std::size_t i = 0; i < plans.size(); ++i) {
      upload_for_training(batch, plans[i], targets);
      forward_backward(Phase::train, duties[i]);
    }
    update();
    weights_lag_ = sharding_ && sharding_->weights().lags();
    ++steps_done_;
  });
}

double Learner::summed_loss(const Batch& batch) {
  const StepState cleared;
  device_->upload(evaluation_state_, &cleared);
  double sum = 0;
  world().waiting_for("an evaluation pass to end", [&] {
    gather_lagging_weights();
    const int64_t targets = count_targets(batch);
    for (const PassPlan& plan : cut(batch, Phase::evaluate)) {
      upload(batch, plan, targets);
      const auto pass = [&] { model_.run(step_for(Phase::evaluate, evaluation_state_), pass_); };
      sharding_ ? sharding_->evaluate(pass) : pass();
    }
    sum = device_->fetch<StepState>(evaluation_state_)[0].loss_sum;
  });
  return sum;
}

std::vector<float> Learner::target_logits(const Batch& batch) {
  std::vector<float> wanted;
  world().waiting_for("an evaluation pass to end", [&] {
    gather_lagging_weights();
    for (const PassPlan& plan : cut(batch, Phase::evaluate)) {
      upload(batch, plan, 1);
      const int64_t rows = pass_.targets.rows;
      const std::vector<float> all =
          device_->read_floats(model_.logits(step_for(Phase::evaluate, evaluation_state_), pass_, 0, rows));
      const std::vector<int32_t> targets = device_->fetch<int32_t>(pass_.targets);
      const int64_t width = std::ssize(all) / rows;
      for (int64_t row = 0; row < rows; ++row) {
        if (targets[row] != kNoTarget) std::copy_n(&all[row * width], width, std::back_inserter(wanted));
      }
    }
  });
  return wanted;
}

std::vector<float> Learner::logits(const Batch& batch, int64_t first, int64_t count) {
  gather_lagging_weights();
  feeder_->padded().upload(*device_, batch, 0);
  return device_->read_floats(
      model_.logits(step_for(Phase::evaluate, evaluation_state_), feeder_->padded(), first, count));
}

std::vector<float> Learner::first_logits(const Batch& batch, const std::vector<int32_t>& lengths,
                                         KeyCache& cache) {
  feeder_->padded().upload(*device_, batch, 0);
  return device_->read_floats(
      model_.first_logits(step_for(Phase::evaluate, evaluation_state_), feeder_->padded(), lengths, cache));
}

std::vector<float> Learner::next_logits(KeyCache& cache, const std::vector<int32_t>& tokens) {
  return device_->read_floats(
      model_.next_logits(step_for(Phase::evaluate, evaluation_state_), feeder_->padded(), cache, tokens));
}

Traffic Learner::take_traffic() {
  Traffic traffic = data_links_.take_traffic();
  std::ranges::transform(traffic, tensor_communicator_->take_traffic(), traffic.begin(), std::plus());
  return traffic;
}

StepState Learner::state() { return device_->fetch<StepState>(optimizer_->state())[0]; }

void Learner::restore_state(const StepState& state) {
  device_->upload(optimizer_->state(), &state);
  optimizer_->state_changed(*device_);
  steps_done_ = state.step;
  updates_done_ = state.updates;
}

}  // namespace quaver
