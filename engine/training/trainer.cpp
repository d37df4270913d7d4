#include "engine/training/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/config/config_file.h"
#include "engine/hub/stored_weights.h"
#include "engine/storage/run_folder.h"
#include "engine/training/evaluation.h"
#include "engine/training/placement.h"
#include "engine/training/saver.h"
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

// Why a rank wants to stop: a signal's name, the time limit, or nothing.
using StopReason = std::array<char, 32>;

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

// The first rank chooses and verifies the checkpoint for all.
std::optional<Checkpoint> agreed_checkpoint(const Config& config, const RunFolder* folder,
                                            const World& world) {
  constexpr const char* kAwaited = "the first rank to find the checkpoint";
  Checkpoint checkpoint;
  if (folder != nullptr) checkpoint = checkpoint_to_resume(config, *folder).value_or(checkpoint);
  checkpoint.folder = world.broadcast(checkpoint.folder, kAwaited);
  if (checkpoint.folder.empty()) return std::nullopt;
  checkpoint.step = world.gather(checkpoint.step, kAwaited).front();
  checkpoint.files.resize(world.gather(checkpoint.files.size(), kAwaited).front());
  for (std::string& file : checkpoint.files) file = world.broadcast(file, kAwaited);
  return checkpoint;
}

std::optional<StoredWeights> first_weights(const Config& config) {
  if (!config.model_from) return std::nullopt;
  return StoredWeights(find_model(*config.model_from), config.model);
}

// The members are in the order of their checks: data, folder and checkpoint come before any GPU work.
class Trainer {
 public:
  Trainer(const Config& config, const World& world)
      : world_(world),
        config_(config),
        tokenizer_(load_tokenizer(config)),
        data_(open_dataset(config)),
        records_(world.leads() ? std::make_unique<RunFolder>(config.run.dir) : nullptr),
        resumed_(agreed_checkpoint(config, records_.get(), world)),
        imported_(resumed_ ? std::nullopt : first_weights(config)),
        placed_(place_learner(config, data_->layout(), Purpose::train, world)),
        learner_(*placed_.learner),
        monitor_(learner_.device(), learner_.model().scales()),
        saver_(world, world.broadcast(records_ ? records_->checkpoints() : "", "the run folder"),
               config.train.keep, placed_.plan.checkpoint_bytes),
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
      // Saves during a streak of skips would push out the checkpoints from before the trouble.
      if (stop || (is_due(result_.step, config_.train.checkpoint_every) && skipped_in_a_row_ < 2)) save();
      // A failed save ends the run now, not at the next one.
      saver_.advance();
    }
    finish_records();
    result_.finished = result_.step >= config_.train.steps;
    log::info("{} at step {} of {}{}. The run is in {}{}", result_.finished ? "Finished" : "Stopped",
              result_.step, config_.train.steps,
              result_.skipped_steps > 0 ? fmt::format(", {} skipped", result_.skipped_steps) : "",
              config_.run.dir.string(), result_.finished ? "" : ", and the same command resumes it");
    return result_;
  }

 private:
  void begin() {
    const MemoryPlan& plan = placed_.plan;
    log::info("{} parameters, {} on {}{}, micro-batch {}, {} of memory",
              format_count(static_cast<double>(plan.parameters)),
              config_.fp8.enabled ? "fp8" : name_of(config_.precision.dtype),
              world_.size() > 1 ? fmt::format("{} ranks of ", world_.size()) : "", learner_.device().name(),
              plan.micro_batch, format_bytes(plan.peak_bytes()));
    if (resumed_) {
      resume_from(learner_, *resumed_);
      log::info("Resuming from {}", resumed_->folder.string());
    } else if (imported_) {
      if (config_.model.lora.rank > 0) learner_.initialize();  // the adapters are new
      imported_->load_into(learner_.device(), learner_.model().parameters());
      imported_.reset();
      learner_.weights_changed();
      log::info("Starting from {}", config_.model_from->string());
    } else {
      learner_.initialize();
    }
    note(learner_.state());
    first_step_ = result_.step;
    if (records_) records_->begin(to_yaml(config_), result_.step);
    if (result_.step >= last_step_) return;
    prefetch(result_.step);
    const int64_t every = config_.train.checkpoint_every;
    saver_.check_room(1 + (every > 0 ? (last_step_ - 1) / every - result_.step / every : 0));
    snapshot_memory_ = learner_.device().host_buffer(std::max<int64_t>(snapshot_bytes(learner_), 1));
  }

  // The launcher may kill the first rank as soon as another has left.
  void finish_records() {
    saver_.wait();
    if (records_) records_->write_report();
    world_.meet("the last checkpoint to be written");
  }

  void note(const StepState& state) {
    result_.step = state.step;
    result_.skipped_steps = state.step - state.updates;
    skipped_in_a_row_ = state.skipped_in_a_row;
  }

  void prefetch(int64_t steps_done) {
    const int64_t share = config_.train.batch / learner_.mesh().data.size();
    const int64_t first = steps_done * config_.train.batch + learner_.mesh().data.rank() * share;
    next_batch_ =
        std::async(std::launch::async, [this, first, share] { return data_->training(first, share); });
  }

  void take_step() {
    const Clock::time_point start = Clock::now();
    const Batch batch = next_batch_.get();
    prefetch(result_.step + 1);
    const StepState state = learner_.train(batch);
    note(state);
    result_.loss = state.loss;
    if (records_) record_step(state, batch, start);
    if (state.skipped != 0) report_skip(state);
  }

  void record_step(const StepState& state, const Batch& share, Clock::time_point start) {
    monitor_.observe(state.step);
    const double seconds = seconds_since(start);
    const auto tokens = static_cast<double>((share.tokens.size() + share.decoder_tokens.size()) *
                                            learner_.mesh().data.size());
    records_->record_step({.step = state.step,
                           .loss = state.loss,
                           .grad_norm = state.grad_norm,
                           .lr = state.lr,
                           .tokens_per_s = static_cast<float>(tokens / seconds),
                           .skipped = state.skipped != 0});
    constexpr int64_t kScaleRecords = 200;
    if (learner_.model().scales().delayed() &&
        is_due(state.step, ceil_div(config_.train.steps, kScaleRecords))) {
      records_->record_scales(state.step, monitor_.health());
    }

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
    finish_records();
    throw Error(
        "{} steps in a row were skipped, so the run has diverged. Its checkpoints are intact; try a "
        "lower optimizer.lr, or fp8.recipe=current",
        state.skipped_in_a_row);
  }

  // Whether any rank is.
  bool asked_to_stop() const {
    StopReason own{};
    const double limit = config_.run.time_limit_s;
    if (const char* signal = StopSignals::received()) {
      fmt::format_to(own.begin(), "Received {}", signal);
    } else if (limit > 0 && seconds_since(started_) >= limit) {
      fmt::format_to(own.begin(), "Reached run.time_limit_s");
    }
    const StopReason reason = std::ranges::max(world_.gather(own, "the step to end"));
    if (reason[0] != 0) log::info("{}: saving and stopping", reason.data());
    return reason[0] != 0;
  }

  void run_evaluation() {
    if (data_->validation_samples() == 0) return;
    result_.val_loss = static_cast<float>(evaluate(learner_, *data_, config_.train.eval_samples).loss);
    if (records_) records_->record_evaluation(result_.step, *result_.val_loss);
    log::info("step {}/{}  loss {:.4f}  val_loss {:.4f}", result_.step, config_.train.steps, *result_.loss,
              *result_.val_loss);
  }

  void save() {
    if (records_) records_->sync();
    saver_.save([this] { return take_snapshot(learner_, config_, *tokenizer_, snapshot_memory_); });
  }

  Clock::time_point started_ = Clock::now();
  World world_;
  Config config_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<Dataset> data_;
  StopSignals signals_;
  std::unique_ptr<RunFolder> records_;  // on the first rank
  std::optional<Checkpoint> resumed_;
  std::optional<StoredWeights> imported_;
  PlacedLearner placed_;
  Learner& learner_;
  ScaleMonitor monitor_;
  std::shared_ptr<std::byte> snapshot_memory_;
  Saver saver_;
  std::future<Batch> next_batch_;
  int64_t last_step_;
  int64_t first_step_ = 0;
  int64_t skipped_in_a_row_ = 0;
  double usual_seconds_ = 0;
  TrainingResult result_;
};

}  // namespace

TrainingResult train(const Config& config, const World& world) {
  return Trainer(fit_to_ranks(config, world.size()), world).run();
}

}  // namespace quaver
