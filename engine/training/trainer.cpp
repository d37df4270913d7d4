#include "engine/training/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>

#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "engine/config/config_file.h"
#include "engine/config/schedule.h"
#include "engine/data/tasks/labels.h"
#include "engine/data/template_choice.h"
#include "engine/storage/best_checkpoint.h"
#include "engine/storage/frozen_files.h"
#include "engine/storage/run_folder.h"
#include "engine/tokenizers/own_template.h"
#include "engine/training/device_fit.h"
#include "engine/training/evaluation.h"
#include "engine/training/origin.h"
#include "engine/training/pace.h"
#include "engine/training/placement.h"
#include "engine/training/run_length.h"
#include "engine/training/run_start.h"
#include "engine/training/saver.h"
#include "engine/training/scale_monitor.h"
#include "engine/training/slow_paths.h"
#include "engine/training/snapshot.h"
#include "engine/training/stop_signals.h"

namespace quaver {
namespace {

using Clock = std::chrono::steady_clock;

const Clock::time_point kProcessStart = Clock::now();
constexpr const char* kRollCallName = ".waiting";

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

bool is_due(int64_t step, int64_t every) { return every > 0 && step % every == 0; }

// Why a rank wants to stop: a signal's name, the time limit, or nothing.
using StopReason = std::array<char, 32>;

struct EvaluationCutShort {};

// A rank that left alone would end the job in a failure, so several wait until they can agree on a stop.
std::unique_ptr<Dataset> open_data(Config& config, const Tokenizer& tokenizer, const World& world) {
  data::settle_chat_date(config, tokenizer);
  std::unique_ptr<Dataset> data = open_dataset(config);
  if (world.size() > 1) stop_signals::defer();
  return data;
}

// The members are in the order of their checks: data, folder and checkpoint come before any GPU work.
class Trainer {
 public:
  Trainer(const Config& config, const World& world)
      : world_(world),
        config_(config),
        tokenizer_(load_tokenizer(config)),
        data_(open_data(config_, *tokenizer_, world)),
        chat_template_(data::trained_template(config_, *tokenizer_, data_->account())),
        records_(world.leads() ? std::make_unique<RunFolder>(config.run.dir) : nullptr),
        start_(start_run(config_, *data_, records_.get(), world)),
        progress_(start_.progress),
        origin_(config_, *tokenizer_, *data_, start_.checkpoint),
        placed_(place_learner(config_, data_->layout(), Purpose::train, world)),
        learner_(*placed_.learner),
        monitor_(learner_.device(), learner_.model().scales()),
        saver_(world, world.broadcast(records_ ? records_->checkpoints() : "", "the run folder"),
               config.train.keep, config.train.keep_best.value_or(true), placed_.plan.checkpoint_bytes),
        last_step_(last_step_of(config_)) {
    config_.train.micro_batch = learner_.micro_batch();
  }

  TrainingResult run() {
    if (records_) world_.forget_earlier_roll_calls(config_.run.dir / kRollCallName);
    load();
    if (result_.step < last_step_ || progress_.owes_evaluation) {
      begin();
      train();
    } else {
      log::info("Nothing was trained: the run is at step {} already", result_.step);
    }
    finish_records();
    result_.finished = result_.step >= config_.train.steps && !progress_.owes_evaluation;
    log::info("{} at step {} of {}{}. The run is in {}{}{}", result_.finished ? "Finished" : "Stopped",
              result_.step, config_.train.steps,
              result_.skipped_steps > 0 ? fmt::format(", {} skipped", result_.skipped_steps) : "",
              config_.run.dir.string(), result_.finished ? "" : ", and the same command resumes it",
              setback());
    return result_;
  }

 private:
  void load() {
    log_account(*data_, config_, planned_epochs(config_, *data_));
    const MemoryPlan& plan = placed_.plan;
    log::info("{} parameters, {} on {}{}, micro-batch {}, {} of memory",
              format_count(static_cast<double>(plan.parameters)),
              config_.fp8.enabled ? "fp8" : name_of(config_.precision.dtype),
              world_.size() > 1 ? fmt::format("{} ranks of ", world_.size()) : "", learner_.device().name(),
              plan.micro_batch, format_bytes(plan.peak_bytes()));
    origin_.load(learner_, progress_.samples,
                 progress_.samples + samples_between(config_, start_.step(), config_.train.steps));
    if (start_.checkpoint) {
      last_checkpoint_ = start_.checkpoint->folder;
      saver_.trust(*start_.checkpoint);
    }
    note(learner_.state());
  }

  void begin() {
    if (records_) records_->begin(to_yaml(config_), result_.step);
    prefetch(result_.step, progress_.samples);
    const int64_t every = config_.train.checkpoint_every;
    const int64_t shared = shared_bytes(learner_, config_);
    saver_.check_room(
        1 + (every > 0 ? std::max<int64_t>((last_step_ - 1) / every - result_.step / every, 0) : 0),
        world_.sum(shared, "the ranks to start"),
        start_.checkpoint && std::ranges::any_of(start_.checkpoint->files, is_frozen_file));
    snapshot_memory_ = learner_.device().host_buffer(std::max<int64_t>(snapshot_bytes(learner_) - shared, 1));
    if (placed_.plan.gpu && world_.size() == 1) warm_up();
    std::optional<double> peak = dense_peak(learner_.device().name(), config_.fp8.enabled);
    const int64_t typical = data_->layout().ragged ? 256 : 1;
    if (peak) *peak *= world_.size() / flops_per_token(config_, data_->layout(), data_->training(0, typical));
    pace_.emplace(records_ ? records_->elapsed_before() : 0, peak);
    if (config_.train.keep_best == true && data_->validation_samples() == 0)
      log::warn("train.keep_best does nothing, as there is no validation data");
    if (placed_.plan.gpu && world_.leads()) name_slow_paths();
    result_.start_up_s = static_cast<float>(seconds_since(kProcessStart));
    log::info("Start-up took {:.2f} s", *result_.start_up_s);
    stop_signals::defer();
  }

  void name_slow_paths() const {
    for (const std::string& line : describe_slow_paths(find_slow_paths(
             config_, data_->layout(), learner_.micro_batch(), world_, learner_.device().options().card)))
      log::info("A slow path: {}", line);
  }

  // The size of a flat pass depends on all samples of its step.
  void warm_up() {
    const int64_t samples = data_->layout().ragged ? samples_between(config_, result_.step, result_.step + 1)
                                                   : learner_.micro_batch();
    learner_.warm_up(data_->training(progress_.samples, samples));
  }

  void train() {
    const TrainConfig& settings = config_.train;
    const bool evaluates = settings.eval_every > 0 && data_->validation_samples() > 0;
    // The loss before step 1 shows what tuning gains.
    const bool starts_tuning = result_.step == 0 && config_.model_from;
    const bool owed = std::exchange(progress_.owes_evaluation, false);
    if (evaluates && (owed || starts_tuning)) run_evaluation();
    if (owed && !progress_.owes_evaluation) save();
    pace_->skip_pause();
    for (bool stop = result_.step >= last_step_ || progress_.owes_evaluation; !stop;) {
      take_step();
      stop = result_.step >= last_step_ || asked_to_stop(config_.run.time_limit_s);
      const bool due =
          evaluates && (is_due(result_.step, settings.eval_every) || result_.step == settings.steps);
      if (due) run_evaluation();
      stop = stop || progress_.owes_evaluation;
      const bool is_best =
          settings.keep_best == true && progress_.lowest && progress_.lowest->step == result_.step;
      // Saves during a streak of skips would push out the checkpoints from before the trouble.
      const bool saves =
          stop || is_best || (is_due(result_.step, settings.checkpoint_every) && skipped_in_a_row_ < 2);
      if (saves) save();
      // A failed save ends the run now, not at the next one.
      saver_.advance();
      if (due || saves) pace_->skip_pause();
    }
  }

  // The launcher may kill the first rank as soon as another has left.
  void finish_records() {
    saver_.wait();
    // A process that was killed as it ended may have left these two undone.
    if (pace_ || config_.train.keep_best != false) best_step_ = saver_.link_best(result_.step);
    if (records_ && (pace_ || !records_->has_current_report())) records_->write_report();
    world_.meet("the last checkpoint to be written");
  }

  // What the last line adds if the run has been better.
  std::string setback() const {
    constexpr float kNoise = 1.005F;
    const std::optional<Evaluation>& lowest = progress_.lowest;
    if (!result_.val_loss || !lowest || *result_.val_loss <= kNoise * lowest->val_loss) return {};
    return fmt::format(". It ended worse than it was: val_loss is {:.4f}, and was {:.4f} at step {}{}",
                       *result_.val_loss, lowest->val_loss, lowest->step, best_kept());
  }

  std::string best_kept() const {
    if (!best_step_) return {};
    return fmt::format(". The best checkpoint is {}, of step {}", (config_.run.dir / kBestName).string(),
                       *best_step_);
  }

  void note(const StepState& state) {
    result_.step = state.step;
    result_.skipped_steps = state.step - state.updates;
    skipped_in_a_row_ = state.skipped_in_a_row;
  }

  void prefetch(int64_t steps_done, int64_t samples_read) {
    const World& sharers = learner_.mesh().data;
    const int64_t share = samples_between(config_, steps_done, steps_done + 1) / sharers.size();
    const int64_t first = samples_read + sharers.rank() * share;
    next_batch_ =
        std::async(std::launch::async, [this, first, share] { return data_->training(first, share); });
  }

  void take_step() {
    const Batch share = next_batch_.get();
    const int64_t samples = samples_between(config_, result_.step, result_.step + 1);
    progress_.samples += samples;
    prefetch(result_.step + 1, progress_.samples);
    const StepState state = learner_.train(share);
    const int64_t tokens = learner_.mesh().data.sum(share.unpadded_tokens(), "the step to end");
    progress_.tokens += tokens;
    progress_.val_loss.reset();
    note(state);
    result_.loss = state.loss;
    if (records_) record_step(state, samples, tokens);
    if (state.skipped != 0) report_skip(state);
  }

  void record_step(const StepState& state, int64_t samples, int64_t tokens) {
    monitor_.observe(state.step);
    const double epoch =
        static_cast<double>(progress_.samples) / static_cast<double>(data_->samples_per_epoch());
    StepMetrics metrics{.step = state.step,
                        .loss = state.loss,
                        .grad_norm = state.grad_norm,
                        .lr = state.lr,
                        .skipped = state.skipped != 0,
                        .totals = {{.tokens = progress_.tokens, .epoch = static_cast<float>(epoch)}}};
    pace_->time_step(samples, tokens, metrics);
    records_->record_step(metrics);
    constexpr int64_t kScaleRecords = 200;
    if (learner_.model().scales().delayed() &&
        is_due(state.step, ceil_div(config_.train.steps, kScaleRecords))) {
      records_->record_scales(state.step, monitor_.health());
    }
    log::progress(
        pace_->progress_line(metrics, config_.train.steps, samples_between(config_, state.step, last_step_)),
        state.step == start_.step() + 1 || state.step == last_step_);
  }

  void report_skip(const StepState& state) {
    log::warn("step {} is skipped: loss {:.4g}, gradient norm {:.4g}{}", state.step, state.loss,
              state.grad_norm,
              learner_.dtype() == DType::f16 ? fmt::format(", loss scale now {}", state.loss_scale) : "");
    if (state.skipped_in_a_row < config_.train.max_skipped_in_a_row) return;
    finish_records();
    throw Error(
        "{} steps in a row were skipped, so the run has diverged. Its checkpoints are intact; try a "
        "lower optimizer.lr, or fp8.recipe=current{}",
        state.skipped_in_a_row, best_kept());
  }

  // Whether any rank is. A limit of 0 is none.
  bool asked_to_stop(double time_limit_s) {
    StopReason own{};
    if (const char* signal = stop_signals::received()) {
      fmt::format_to(own.begin(), "Received {}", signal);
    } else if (time_limit_s > 0 && seconds_since(started_) >= time_limit_s) {
      fmt::format_to(own.begin(), "Reached run.time_limit_s");
    }
    const StopReason reason = std::ranges::max(world_.gather(own, "the step to end"));
    if (reason[0] == 0) return false;
    if (!std::exchange(said_why_it_stops_, true)) log::info("{}: saving and stopping", reason.data());
    return true;
  }

  // A signal cuts it short, and the resume makes up for it. The time limit does not, or an evaluation that
  // outlasts the limit would never end.
  void run_evaluation() {
    const auto heed_signals = [this] {
      if (asked_to_stop(0)) throw EvaluationCutShort();
    };
    ValidationLoss scores;
    try {
      scores = evaluate(learner_, *data_, config_.train.eval_samples, heed_signals);
    } catch (const EvaluationCutShort&) {
      progress_.owes_evaluation = true;
      return;
    }
    const auto loss = static_cast<float>(scores.loss);
    result_.val_loss = loss;
    if (std::isfinite(loss)) {
      progress_.val_loss = loss;
      if (!progress_.lowest || loss < progress_.lowest->val_loss) progress_.lowest = {result_.step, loss};
    }
    if (records_) records_->record_evaluation(result_.step, loss, scores.accuracy, scores.f1);
    log::info("step {}/{}  {}val_loss {:.4f}{}", result_.step, config_.train.steps,
              result_.loss ? fmt::format("loss {:.4f}  ", *result_.loss) : "", loss,
              scores.describe_scores());
  }

  void save() {
    if (records_) records_->sync();
    saver_.save([this] {
      Snapshot snapshot = take_snapshot(learner_, config_, *tokenizer_, snapshot_memory_, last_checkpoint_);
      if (world_.leads()) snapshot.plain_files[kProgressFile] = format_progress(progress_);
      if (world_.leads() && chat_template_) snapshot.plain_files[kTrainedTemplateFile] = *chat_template_;
      if (world_.leads()) snapshot.plain_files.insert(origin_.files().begin(), origin_.files().end());
      return snapshot;
    });
    last_checkpoint_ = saver_.folder_of(result_.step);
  }

  Clock::time_point started_ = Clock::now();
  World world_;
  Config config_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<Dataset> data_;
  std::optional<std::string> chat_template_;  // if the run trains another than the tokenizer's own
  std::unique_ptr<RunFolder> records_;        // on the first rank
  RunStart start_;
  Progress progress_;
  Origin origin_;
  PlacedLearner placed_;
  Learner& learner_;
  ScaleMonitor monitor_;
  std::shared_ptr<std::byte> snapshot_memory_;
  Saver saver_;
  std::filesystem::path last_checkpoint_;
  std::future<Batch> next_batch_;
  int64_t last_step_;
  int64_t skipped_in_a_row_ = 0;
  std::optional<Pace> pace_;  // if there is anything to do
  std::optional<int64_t> best_step_;
  bool said_why_it_stops_ = false;
  TrainingResult result_;
};

}  // namespace

TrainingResult train(const Config& config, const World& world) {
  world.call_roll_in(config.run.dir / kRollCallName);
  return Trainer(fit_to_ranks(fit_to_device(with_labels(config), world), world.size()), world).run();
}

}  // namespace quaver
