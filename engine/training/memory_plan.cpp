#include "engine/training/memory_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/units.h"
#include "distributed/connections.h"
#include "distributed/policy.h"
#include "engine/config/schedule.h"
#include "engine/training/device_fit.h"
#include "engine/training/snapshot.h"
#include "kernels/devices/devices.h"

namespace quaver {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
constexpr int64_t kCpuRuntimeBytes = 64 * kMebibyte;
// Past this a larger micro-batch is no faster.
constexpr int64_t kMostAutoTokens = 1 << 18;

Traffic step_traffic(Learner& learner, int64_t passes) {
  const Batch batch = blank_batch(learner.layout(), learner.micro_batch());
  // A step gathers the weights that the one before it wrote.
  learner.train(batch);
  learner.take_traffic();
  learner.train(batch);
  Traffic step = learner.take_traffic();
  learner.accumulate(batch);
  learner.take_traffic();
  learner.accumulate(batch);
  const Traffic pass = learner.take_traffic();
  for (std::size_t i = 0; i < step.size(); ++i) step[i] += static_cast<double>(passes - 1) * pass[i];
  return step;
}

// A learner on the dry device, which on several ranks also notes their communicators.
class DryRun {
 public:
  DryRun(const Config& config, const BatchLayout& layout, Purpose purpose, const MemoryLimit& limit,
         const World& world, int64_t micro_batch)
      : DryRun(config, layout, purpose, limit, world, micro_batch,
               std::make_unique<ScheduleRecorder>(device_options(config, limit.gpu, limit.card))) {}

  bool stays_within(int64_t bytes) {
    if (resident_bytes_ > bytes) return false;
    const int64_t peak = arena_peak();
    return peak + runtime_bytes() <= bytes;
  }

  MemoryPlan plan() {
    const int64_t peak = arena_peak();
    const ParameterStore& parameters = learner_.model().parameters();
    MemoryPlan plan{.parameters = parameters.element_count(),
                    .micro_batch = micro_batch_,
                    .gpu = limit_.gpu,
                    .gradient_bytes = parameters.gradient_bytes(),
                    .activation_bytes = peak - resident_bytes_,
                    .runtime_bytes = runtime_bytes(),
                    .nccl_bytes = nccl_bytes()};
    if (learner_.optimizer()) add_training(plan);
    plan.weight_bytes = resident_bytes_ - plan.gradient_bytes - plan.optimizer_bytes;
    return plan;
  }

 private:
  DryRun(const Config& config, const BatchLayout& layout, Purpose purpose, const MemoryLimit& limit,
         const World& world, int64_t micro_batch, std::unique_ptr<ScheduleRecorder> device)
      : config_(config),
        purpose_(purpose),
        limit_(limit),
        micro_batch_(micro_batch),
        recorder_(*device),
        learner_(config, layout, purpose, micro_batch, std::move(device), world.projection(),
                 recorder_.connect()),
        resident_bytes_(recorder_.arena().in_use()) {}

  int64_t arena_peak() {
    if (!std::exchange(rehearsed_, true)) rehearse(learner_, purpose_);
    return recorder_.arena().peak();
  }
  // These two go by the rehearsal's collectives.
  int64_t nccl_bytes() const {
    return limit_.gpu ? limit_.nccl_bytes.value_or(planned_nccl_bytes(recorder_.schedule())) : 0;
  }
  int64_t runtime_bytes() const {
    return nccl_bytes() + (limit_.gpu ? recorder_.options().card.runtime_bytes() : kCpuRuntimeBytes);
  }

  void add_training(MemoryPlan& plan) {
    const ParameterStore& parameters = learner_.model().parameters();
    for (const Trained& trained : learner_.optimizer()->trained())
      plan.optimizer_bytes += trained.state_bytes();
    if (learner_.average()) {
      for (const WeightAverage::Mean& mean : learner_.average()->means())
        plan.optimizer_bytes += mean.values.bytes();
    }
    for (const Parameter& parameter : parameters.all())
      plan.trainable_parameters += parameter.trainable ? parameter.element_count() : 0;
    plan.checkpoint_bytes = snapshot_bytes(learner_);
    plan.report = report_parameters(parameters, *learner_.optimizer());
    if (learner_.world().size() == 1) return;
    plan.sent_bytes =
        step_traffic(learner_, config_.train.batch / learner_.mesh().data.size() / micro_batch_);
    Learner whole(config_, learner_.layout(), purpose_, 1, make_dry_device());
    plan.checkpoint_bytes = snapshot_bytes(whole);
  }

  const Config& config_;
  Purpose purpose_;
  const MemoryLimit& limit_;
  int64_t micro_batch_;
  ScheduleRecorder& recorder_;  // the learner's device
  Learner learner_;
  int64_t resident_bytes_;
  bool rehearsed_ = false;
};

MemoryPlan largest_fitting_plan(const Config& config, const BatchLayout& layout, Purpose purpose,
                                const MemoryLimit& limit, const World& world) {
  // The CPU's ops take working memory outside the arena, and other programs need some too.
  const int64_t budget = limit.gpu ? limit.bytes - limit.bytes / 100 : limit.bytes / 2;
  const int64_t share =
      ceil_div(batch_divisor(config.train), Mesh(world.projection(), config.parallel.tensor).data.size());
  const int64_t most = std::min(share, kMostAutoTokens / layout.sequence);
  for (int64_t size = most; size > 1; --size) {
    if (share % size != 0) continue;
    DryRun run(config, layout, purpose, limit, world, size);
    if (run.stays_within(budget)) return run.plan();
  }
  return DryRun(config, layout, purpose, limit, world, 1).plan();
}

}  // namespace

void rehearse(Learner& learner, Purpose purpose) {
  const Batch batch = blank_batch(learner.layout(), learner.micro_batch());
  const auto infer = [&] {
    learner.summed_loss(batch);
    learner.logits(batch, 0, learner.layout().predictions == 1 ? batch.samples : 1);
    if (learner.model().spec().tuning != Tuning::none) learner.target_logits(batch);
    if (purpose != Purpose::generate) return;
    KeyCache cache;
    const std::vector<int32_t> ones(batch.samples, 1);
    learner.first_logits(batch, ones, cache);
    if (learner.layout().targets_per_sample() > 1) learner.next_logits(cache, ones);
  };
  // On several ranks a pass may also gather the last step's weights, and need not send its gradients.
  const auto take_other_passes = [&] {
    if (purpose != Purpose::train || learner.mesh().data.size() == 1) return;
    learner.train(batch);
    learner.accumulate(batch);
    learner.accumulate(batch);
  };
  const int64_t measuring = learner.measuring_updates();
  const auto take_steps = [&] {
    if (purpose == Purpose::train) learner.train(batch);
    learner.skip_calibration();
    if (measuring > 0) learner.train(batch);
    take_other_passes();
  };
  learner.weights_changed();
  infer();
  take_steps();
  // A pass with too many targets scores the whole vocabulary, and may be among the first.
  if (learner.stop_sampling_vocab()) {
    learner.repeat_calibration(measuring);
    take_steps();
  }
  infer();
}

MemoryLimit memory_limit_of(const Device& device, bool gpu) {
  const MemoryUse memory = device.memory();
  const Card& card = device.options().card;
  // What a new device holds beyond the runtime's measured share is another program's, such as a desktop's.
  const int64_t taken = gpu && !card.sm90() ? std::max<int64_t>(memory.used - kHopper.runtime_bytes(), 0) : 0;
  return {device.name(), memory.used + memory.available - taken, gpu, card};
}

MemoryLimit memory_limit_of(const GpuModel& model) {
  return {std::string(model.title), model.bytes(), true, model.card};
}

MemoryLimit h100_memory_limit() { return memory_limit_of(gpu_by_key("h100", "the GPU")); }

MemoryPlan plan_memory(const Config& config, const BatchLayout& layout, Purpose purpose,
                       const MemoryLimit& limit, const World& world) {
  if (config.train.micro_batch)
    return DryRun(config, layout, purpose, limit, world, *config.train.micro_batch).plan();
  return largest_fitting_plan(config, layout, purpose, limit, world);
}

bool fits_in_memory(const Config& config, const BatchLayout& layout, Purpose purpose,
                    const MemoryLimit& limit, const World& world) {
  return DryRun(config, layout, purpose, limit, world, config.train.micro_batch.value_or(1))
      .stays_within(limit.bytes);
}

std::string describe_parts(const MemoryPlan& plan) {
  return fmt::format("weights {}, gradients {}, optimizer {}, activations {}, runtime {}",
                     format_bytes(plan.weight_bytes), format_bytes(plan.gradient_bytes),
                     format_bytes(plan.optimizer_bytes), format_bytes(plan.activation_bytes),
                     format_bytes(plan.runtime_bytes));
}

}  // namespace quaver
