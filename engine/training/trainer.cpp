#include "engine/training/trainer.h"

#include <fmt/format.h>

#include <chrono>
#include <future>

#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/config/config_file.h"
#include "engine/storage/run_folder.h"
#include "engine/training/evaluation.h"
#include "engine/training/placement.h"
#include "engine/training/scale_monitor.h"
#include "engine/training/snapshot.h"
#include "engine/training/stop_signals.h"

namespace quaver {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

bool is_due(int64_t step, int64_t every) { return every > 0 && step % every == 0; }

std::optional<Checkpoint> checkpoint_to_resume(const Config& config, const RunFolder& folder) {
  std::optional<Checkpoint> checkpoint = newest_checkpoint(folder.checkpoints());
  if (!checkpoint) return checkpoint;
  const std::vector<std::string> conflicts =
      resume_conflicts(load_config(checkpoint->file(kConfigFile)), config);
  if (!conflicts.empty()) {
    throw InputError(
        "the config does not fit {}:\n  {}\nRestore these settings, or start afresh in another run.dir.",
        checkpoint->folder.string(), fmt::join(conflicts, "\n  "));
  }
  return checkpoint;
}

// The members are in the order of their checks: data, folder and checkpoint come before any GPU work.
class Trainer {
 public:
  explicit Trainer(const Config& config)
      : config_(config),
        tokenizer_(load_tokenizer(config)),
        data_(open_dataset(config)),
        folder_(config.run.dir),
        resumed_(checkpoint_to_resume(config, folder_)),
        placed_(place_learner(config, data_->layout(), Purpose::train)),
        learner_(*placed_.learner),
        monitor_(learner_.device(), learner_.model().scales()),
        writer_(folder_.checkpoints(), config.train.keep),
        last_step_(std::min(config.train.steps, config.train.stop_at.value_or(config.train.steps))) {
    config_.train.micro_batch = learner_.micro_batch();
  }

  TrainingResult run() {
    begin();
    for (bool stop = result_.step >= last_step_; !stop;) {
      take_step();
      stop = result_.step >= last_step_ || asked_to_stop();
      if (is_due(result_.step, config_.train.eval_every) ||
          (config_.train.eval_every > 0 && result_.step == config_.train.steps)) {
        run_evaluation();
      }
      if (stop || is_due(result_.step, config_.train.checkpoint_every)) save();
      if (writer_.idle()) writer_.wait();  // a failed save ends the run now, not at the next one
    }
    writer_.wait();
    folder_.write_report();
    result_.finished = result_.step >= config_.train.steps;
    log::info("{} at step {} of {}{}. The run is in {}{}", result_.finished ? "Finished" : "Stopped",
              result_.step, config_.train.steps,
              result_.skipped_steps > 0 ? fmt::format(", {} skipped", result_.skipped_steps) : "",
              folder_.path().string(), result_.finished ? "" : ", and the same command resumes it");
    return result_;
  }

 private:
  void begin() {
    const MemoryPlan& plan = placed_.plan;
    log::info("{} parameters, {} on {}, micro-batch {}, {} of memory",
              format_count(static_cast<double>(plan.parameters)),
              config_.fp8.enabled ? "fp8" : name_of(config_.precision.dtype), learner_.device().name(),
              plan.micro_batch, format_bytes(plan.peak_bytes()));
    if (resumed_) {
      resume_from(learner_, *resumed_);
      log::info("Resuming from {}", resumed_->folder.string());
    } else {
      learner_.initialize();
    }
    note(learner_.state());
    first_step_ = result_.step;
    folder_.begin(to_yaml(config_), result_.step);
    if (result_.step >= last_step_) return;
    const int64_t every = config_.train.checkpoint_every;
    writer_.check_room(plan.checkpoint_bytes,
                       1 + (every > 0 ? (last_step_ - 1) / every - result_.step / every : 0));
    snapshot_memory_ = learner_.device().host_buffer(plan.checkpoint_bytes);
    prefetch(result_.step);
  }

  void note(const StepState& state) {
    result_.step = state.step;
    result_.skipped_steps = state.step - state.updates;
  }

  void prefetch(int64_t steps_done) {
    const int64_t size = config_.train.batch;
    next_batch_ = std::async(std::launch::async,
                             [this, steps_done, size] { return data_->training(steps_done * size, size); });
  }

  void take_step() {
    const Clock::time_point start = Clock::now();
    const Batch batch = next_batch_.get();
    prefetch(result_.step + 1);
    const StepState state = learner_.train(batch);
    note(state);
    result_.loss = state.loss;
    monitor_.observe(state.step);
    const double seconds = seconds_since(start);
    const auto tokens = static_cast<double>(batch.tokens.size() + batch.decoder_tokens.size());
    folder_.record_step({.step = state.step,
                         .loss = state.loss,
                         .grad_norm = state.grad_norm,
                         .lr = state.lr,
                         .tokens_per_s = static_cast<float>(tokens / seconds),
                         .skipped = state.skipped != 0});
    constexpr int64_t kScaleRecords = 200;
    if (learner_.model().scales().delayed() &&
        is_due(state.step, ceil_div(config_.train.steps, kScaleRecords))) {
      folder_.record_scales(state.step, monitor_.health());
    }
    if (state.skipped != 0) report_skip(state);

    // The first steps choose kernels and record graphs, so they say nothing of the pace.
    const int64_t taken = result_.step - first_step_;
    usual_seconds_ = taken <= 3 ? seconds : usual_seconds_ + 0.1 * (seconds - usual_seconds_);
    log::progress(
        fmt::format("step {}/{}  loss {:.4f}  lr {:.2e}  {} tokens/s  {} left", state.step,
                    config_.train.steps, state.loss, state.lr, format_count(tokens / usual_seconds_),
                    format_duration(usual_seconds_ * static_cast<double>(last_step_ - state.step))),
        taken == 1 || state.step == last_step_);
  }

  void report_skip(const StepState& state) {
    log::warn("step {} is skipped: loss {:.4g}, gradient norm {:.4g}{}", state.step, state.loss,
              state.grad_norm,
              learner_.dtype() == DType::f16 ? fmt::format(", loss scale now {}", state.loss_scale) : "");
    if (state.skipped_in_a_row < config_.train.max_skipped_in_a_row) return;
    writer_.wait();
    folder_.write_report();
    throw Error(
        "{} steps in a row were skipped, so the run has diverged. Its checkpoints are intact; try a "
        "lower optimizer.lr, or fp8.recipe=current",
        state.skipped_in_a_row);
  }

  bool asked_to_stop() const {
    if (const char* signal = StopSignals::received()) {
      log::info("Received {}: saving and stopping", signal);
      return true;
    }
    const double limit = config_.run.time_limit_s;
    if (limit <= 0 || seconds_since(started_) < limit) return false;
    log::info("Reached run.time_limit_s: saving and stopping");
    return true;
  }

  void run_evaluation() {
    if (data_->validation_samples() == 0) return;
    result_.val_loss = static_cast<float>(evaluate(learner_, *data_, config_.train.eval_samples).loss);
    folder_.record_evaluation(result_.step, *result_.val_loss);
    log::info("step {}/{}  loss {:.4f}  val_loss {:.4f}", result_.step, config_.train.steps, *result_.loss,
              *result_.val_loss);
  }

  void save() {
    folder_.sync();
    writer_.wait();  // the last save reads the same memory
    writer_.save(take_snapshot(learner_, config_, *tokenizer_, snapshot_memory_));
  }

  Clock::time_point started_ = Clock::now();
  Config config_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<Dataset> data_;
  StopSignals signals_;
  RunFolder folder_;
  std::optional<Checkpoint> resumed_;
  PlacedLearner placed_;
  Learner& learner_;
  ScaleMonitor monitor_;
  std::shared_ptr<std::byte> snapshot_memory_;
  CheckpointWriter writer_;
  std::future<Batch> next_batch_;
  int64_t last_step_;
  int64_t first_step_ = 0;
  double usual_seconds_ = 0;
  TrainingResult result_;
};

}  // namespace

TrainingResult train(const Config& config) { return Trainer(config).run(); }

}  // namespace quaver
