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
      : purpose_(purpose), limit_(limit) {
    const DeviceOptions options = device_options(config, limit.gpu, limit.card);
    auto recorder = world.size() > 1 ? std::make_unique<ScheduleRecorder>(options) : nullptr;
    recorder_ = recorder.get();
    learner_.emplace(config, layout, purpose, micro_batch,
                     recorder ? std::move(recorder) : make_dry_device(options), world.projection(),
                     recorder_ != nullptr ? recorder_->connect() : nullptr);
    resident_bytes_ = learner_->device().arena().in_use();
  }

  Learner& learner() { return *learner_; }
  int64_t resident_bytes() const { return resident_bytes_; }
  int64_t nccl_bytes() const {
    return limit_.gpu && recorder_ != nullptr
               ? limit_.nccl_bytes.value_or(planned_nccl_bytes(recorder_->schedule()))
               : 0;
  }
  int64_t runtime_bytes() {
    return nccl_bytes() + (limit_.gpu ? learner_->device().options().card.runtime_bytes() : kCpuRuntimeBytes);
  }
  // Rehearses, unless the state alone is too large.
  bool stays_within(int64_t bytes) {
    if (resident_bytes_ > bytes) return false;
    rehearse(*learner_, purpose_);
    return learner_->device().arena().peak() + runtime_bytes() <= bytes;
  }

 private:
  Purpose purpose_;
  const MemoryLimit& limit_;
  ScheduleRecorder* recorder_ = nullptr;
  std::optional<Learner> learner_;
  int64_t resident_bytes_ = 0;
};

// Nothing if it takes more than `most_bytes`.
std::optional<MemoryPlan> plan_at(const Config& config, const BatchLayout& layout, Purpose purpose,
                                  const MemoryLimit& limit, const World& world, int64_t micro_batch,
                                  int64_t most_bytes = INT64_MAX) {
  DryRun run(config, layout, purpose, limit, world, micro_batch);
  if (!run.stays_within(most_bytes)) return {};
  Learner& learner = run.learner();
  const ParameterStore& parameters = learner.model().parameters();
  MemoryPlan plan{.parameters = parameters.element_count(),
                  .micro_batch = micro_batch,
                  .gpu = limit.gpu,
                  .gradient_bytes = parameters.gradient_bytes(),
                  .runtime_bytes = run.runtime_bytes(),
                  .nccl_bytes = run.nccl_bytes()};
  if (learner.optimizer()) {
    for (const Trained& trained : learner.optimizer()->trained())
      plan.optimizer_bytes += trained.state_bytes();
    if (learner.average()) {
      for (const WeightAverage::Mean& mean : learner.average()->means())
        plan.optimizer_bytes += mean.values.bytes();
    }
    for (const Parameter& parameter : parameters.all())
      plan.trainable_parameters += parameter.trainable ? parameter.element_count() : 0;
    plan.checkpoint_bytes = snapshot_bytes(learner);
    plan.report = report_parameters(parameters, *learner.optimizer());
  }
  plan.weight_bytes = run.resident_bytes() - plan.gradient_bytes - plan.optimizer_bytes;
  plan.activation_bytes = learner.device().arena().peak() - run.resident_bytes();
  if (learner.optimizer() && world.size() > 1) {
    plan.sent_bytes = step_traffic(learner, config.train.batch / learner.mesh().data.size() / micro_batch);
    Learner whole(config, layout, purpose, 1, make_dry_device());
    plan.checkpoint_bytes = snapshot_bytes(whole);
  }
  return plan;
}

MemoryPlan largest_fitting_plan(const Config& config, const BatchLayout& layout, Purpose purpose,
                                const MemoryLimit& limit, const World& world) {
  // The CPU's ops take working memory outside the arena, and other programs need some too.
  const int64_t budget = limit.gpu ? limit.bytes - limit.bytes / 100 : limit.bytes / 2;
  const int64_t share =
      ceil_div(batch_divisor(config.train), Mesh(world.projection(), config.parallel.tensor).data.size());
  const int64_t most = std::min(share, kMostAutoTokens / layout.sequence);
  for (int64_t size = most; size > 1; --size) {
    if (share % size != 0) continue;
    if (std::optional<MemoryPlan> plan = plan_at(config, layout, purpose, limit, world, size, budget))
      return *plan;
  }
  return *plan_at(config, layout, purpose, limit, world, 1);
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
  learner.weights_changed();
  infer();
  if (purpose == Purpose::train) learner.train(batch);
  const bool measured = learner.measuring_updates() > 0;
  learner.skip_calibration();
  if (measured) learner.train(batch);
  if (learner.stop_sampling_vocab()) learner.train(batch);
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
    return *plan_at(config, layout, purpose, limit, world, *config.train.micro_batch);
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
