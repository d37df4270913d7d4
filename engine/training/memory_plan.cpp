#include "engine/training/memory_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/units.h"
#include "distributed/policy.h"
#include "engine/config/schedule.h"
#include "engine/training/device_fit.h"
#include "engine/training/snapshot.h"
#include "kernels/devices/devices.h"

namespace quaver {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
// An allowance for NCCL's kernels and buffers, which is not measured.
constexpr int64_t kNcclBytes = 1024 * kMebibyte;
constexpr int64_t kCpuRuntimeBytes = 64 * kMebibyte;
// Past this a larger micro-batch is no faster.
constexpr int64_t kMostAutoTokens = 1 << 18;

Traffic step_traffic(Learner& learner, int64_t passes) {
  const Batch batch = blank_batch(learner.layout(), learner.micro_batch());
  learner.take_traffic();
  learner.accumulate(batch);
  const Traffic pass = learner.take_traffic();
  learner.train(batch);
  Traffic step = learner.take_traffic();
  for (std::size_t i = 0; i < step.size(); ++i) step[i] += static_cast<double>(passes - 1) * pass[i];
  return step;
}

MemoryPlan plan_at(const Config& config, const BatchLayout& layout, Purpose purpose, const MemoryLimit& limit,
                   const World& world, int64_t micro_batch) {
  Learner learner(config, layout, purpose, micro_batch,
                  make_dry_device(device_options(config, limit.gpu, limit.card)), world.projection());
  const Card& card = learner.device().options().card;
  const ParameterStore& parameters = learner.model().parameters();
  MemoryPlan plan{.parameters = parameters.element_count(),
                  .micro_batch = micro_batch,
                  .gpu = limit.gpu,
                  .gradient_bytes = parameters.gradient_bytes(),
                  .runtime_bytes = limit.gpu ? card.runtime_bytes() : kCpuRuntimeBytes};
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
  if (limit.gpu && world.size() > 1) plan.runtime_bytes += kNcclBytes;
  const Arena& arena = learner.device().arena();
  const int64_t resident = arena.in_use();
  plan.weight_bytes = resident - plan.gradient_bytes - plan.optimizer_bytes;
  rehearse(learner, purpose);
  plan.activation_bytes = arena.peak() - resident;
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
    MemoryPlan plan = plan_at(config, layout, purpose, limit, world, size);
    if (plan.peak_bytes() <= budget) return plan;
  }
  return plan_at(config, layout, purpose, limit, world, 1);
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
    return plan_at(config, layout, purpose, limit, world, *config.train.micro_batch);
  return largest_fitting_plan(config, layout, purpose, limit, world);
}

World fullest_rank(const Config& config, const BatchLayout& layout, int ranks) {
  const auto tensor = static_cast<int>(config.parallel.tensor);
  Learner learner(config, layout, Purpose::train, 1, make_dry_device(), World::projected(0, tensor));
  const int owner = fullest_owner(learner.model().parameters(), ranks / tensor, sharding_level(config));
  return World::projected(owner * tensor, ranks);
}

std::string describe_parts(const MemoryPlan& plan) {
  return fmt::format("weights {}, gradients {}, optimizer {}, activations {}, runtime {}",
                     format_bytes(plan.weight_bytes), format_bytes(plan.gradient_bytes),
                     format_bytes(plan.optimizer_bytes), format_bytes(plan.activation_bytes),
                     format_bytes(plan.runtime_bytes));
}

std::string explain_shortage(const Config& config, const BatchLayout& layout, Purpose purpose,
                             const MemoryLimit& limit, const MemoryPlan& plan, const World& world) {
  const std::string shortage = fmt::format("at micro-batch {} this needs {} ({}), and {} has {}",
                                           plan.micro_batch, format_bytes(plan.peak_bytes()),
                                           describe_parts(plan), limit.device, format_bytes(limit.bytes));
  Config smaller = config;
  std::string settings;
  const auto advice = [&]() -> std::string {
    const MemoryPlan best = largest_fitting_plan(smaller, layout, purpose, limit, world);
    if (best.peak_bytes() > limit.bytes) return {};
    return fmt::format("{}. It would fit in {} with --set train.micro_batch={}{}", shortage,
                       format_bytes(best.peak_bytes()), best.micro_batch, settings);
  };
  if (std::string text = advice(); !text.empty()) return text;
  smaller.train.recompute = Recompute::full;
  settings = " --set train.recompute=full";
  if (std::exchange(smaller.train.recompute_layers, std::nullopt))
    settings += " --set train.recompute_layers=all";
  if (std::string text = advice(); !text.empty()) return text;
  if (purpose == Purpose::train && smaller.optimizer.level < OptimizerLevel::o2) {
    smaller.optimizer.level = OptimizerLevel::o2;
    settings += " --set optimizer.level=O2";
    if (std::string text = advice(); !text.empty()) return text;
  }
  return shortage +
         ". Even train.micro_batch=1 with train.recompute=full does not fit: make the model smaller, " +
         "or freeze part of it with model.freeze";
}

}  // namespace quaver
