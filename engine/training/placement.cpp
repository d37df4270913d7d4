#include "engine/training/placement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "distributed/connections.h"
#include "distributed/stand_in.h"
#include "engine/training/device_fit.h"
#include "engine/training/layout_advice.h"
#include "engine/training/rank_schedules.h"
#include "kernels/devices/devices.h"

namespace quaver {
namespace {

void name_unaligned_linears(const std::vector<std::string>& names) {
  if (names.empty()) return;
  constexpr std::size_t kShown = 4;
  const std::span shown = std::span(names).first(std::min(kShown, names.size()));
  log::warn("FP8 needs widths that are multiples of 16, so {} linear layers stay in 16 bits or more: {}{}",
            names.size(), fmt::join(shown, ", "), names.size() > kShown ? ", ..." : "");
}

// "1, 2, 3 or 6", each multiplied by `factor`
std::string divisors_of(int64_t number, int64_t factor = 1) {
  std::vector<int64_t> smaller;
  for (int64_t divisor = 1; divisor <= number / 2; ++divisor) {
    if (number % divisor == 0) smaller.push_back(divisor * factor);
  }
  return fmt::format("{}{}{}", fmt::join(smaller, ", "), smaller.empty() ? "" : " or ", number * factor);
}

constexpr const char* kMemoryPlans = "the memory plans";

Connect connect_groups(const Config& config, const BatchLayout& layout, Purpose purpose, const World& world,
                       Device& device, const std::optional<LinkModel>& simulated) {
  const bool gpu = !device.options().cpu;
  const CallSchedule schedule = record_schedule(config, layout, purpose, 1, device.options(), world);
  const Connect real = [gpu](const World& group, Device& own) {
    return gpu ? make_nccl_communicator(group, own) : make_mpi_communicator(group);
  };
  return connect_ahead(
      schedule, world, device,
      simulated ? connect_stand_ins(*simulated, gpu ? planned_nccl_bytes(schedule) : 0) : real);
}

// Ranks may have different memory free, and all must take the same micro-batch.
MemoryPlan agreed_plan(Config config, const BatchLayout& layout, Purpose purpose, const MemoryLimit& limit,
                       const World& world) {
  const MemoryPlan own = plan_memory(config, layout, purpose, limit, world);
  config.train.micro_batch = std::ranges::min(world.gather(own.micro_batch, kMemoryPlans));
  return config.train.micro_batch == own.micro_batch ? own
                                                     : plan_memory(config, layout, purpose, limit, world);
}

}  // namespace

std::unique_ptr<Device> open_device(DeviceChoice choice, const DeviceOptions& options, int local_rank) {
  if (uses_gpu(choice, local_rank)) return make_cuda_device(options);
  const Card card = imitated_gpu() != nullptr ? imitated_gpu()->card : options.card;
  return make_cpu_device(options.portable ? card.portable() : card);
}

Config fit_to_ranks(Config config, int ranks) {
  const int64_t tensor = config.parallel.tensor;
  const int64_t batch = config.train.batch;
  if (ranks % tensor != 0) {
    throw InputError(
        "parallel.tensor, {}, does not divide the number of ranks, {}: start {} ranks with mpirun, or set it "
        "to 1",
        tensor, ranks, divisors_of(batch, tensor));
  }
  if (ranks == 1) return config;
  if (!config.fp8.reduce_amax && config.fp8.enabled && config.fp8.scaling == Scaling::delayed)
    throw InputError("fp8.reduce_amax must be true on several ranks: they share one table of scales");
  const int64_t shares = ranks / tensor;
  if (shares > 1 && config.optimizer.kind == OptimizerKind::muon &&
      config.optimizer.level != OptimizerLevel::o0) {
    throw InputError(
        "optimizer.level O{} sends gradients between ranks in FP8, and Muon would amplify their rounding: "
        "use O0, with parallel.zero to save memory, or optimizer.kind=adamw",
        static_cast<int>(config.optimizer.level));
  }
  const std::string takers =
      tensor > 1 ? fmt::format("{} groups of {} ranks", shares, tensor) : fmt::format("{} ranks", ranks);
  if (batch % shares != 0) {
    throw InputError("train.batch, {}, does not divide among {}: use {} ranks, or a multiple of {} for it",
                     batch, takers, divisors_of(batch, tensor), shares);
  }
  const int64_t share = batch / shares;
  std::optional<int64_t>& micro_batch = config.train.micro_batch;
  if (micro_batch > share) {
    log::info("train.micro_batch is {} instead of {}: that is all of a rank's share.", share, *micro_batch);
    micro_batch = share;
  }
  if (micro_batch && share % *micro_batch != 0) {
    throw InputError("train.micro_batch, {}, does not divide the {} samples of each of {}: use {}, or auto",
                     *micro_batch, share, takers, divisors_of(share));
  }
  for (const auto& [until, samples] : config.train.batch_ramp) {
    if (samples % (shares * micro_batch.value_or(1)) == 0) continue;
    throw InputError("train.batch_ramp: {} samples do not divide among {}{}: use a multiple of {}", samples,
                     takers, micro_batch ? fmt::format(" in micro-batches of {}", *micro_batch) : "",
                     shares * micro_batch.value_or(1));
  }
  return config;
}

PlacedLearner place_learner(const Config& given, const BatchLayout& layout, Purpose purpose,
                            const World& world, const std::optional<LinkModel>& simulated) {
  world.meet("the other ranks to open their data");
  const Config config = fit_to_device(given, world);
  const bool gpu = uses_gpu(config.run.device, world.local_rank());
  const int users = gpu && world.size() > 1 && !simulated ? choose_gpu(world, config.parallel.share_gpus)
                                                          : world.local_size();
  std::unique_ptr<Device> device =
      open_device(config.run.device, device_options(config, gpu), world.local_rank());
  MemoryLimit limit = memory_limit_of(*device, gpu);
  limit.bytes /= users;
  Connect connect;
  if (world.size() > 1) {
    const int64_t used_before = device->memory().used;
    world.meet(kMemoryPlans);
    connect = connect_groups(config, layout, purpose, world, *device, simulated);
    world.meet(kMemoryPlans);
    limit.nccl_bytes = std::max<int64_t>(device->memory().used - used_before, 0) / users;
  }
  const MemoryPlan plan = agreed_plan(config, layout, purpose, limit, world);
  if (plan.peak_bytes() > limit.bytes) {
    throw InputError("not enough memory: {}", explain_shortage(config, layout, purpose, limit, plan, world));
  }
  device->reserve(plan.arena_bytes());
  auto learner =
      std::make_unique<Learner>(config, layout, purpose, plan.micro_batch, std::move(device), world, connect);
  name_unaligned_linears(learner->model().unaligned_linears());
  return {std::move(learner), plan};
}

}  // namespace quaver
