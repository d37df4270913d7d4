#include "engine/training/benchmark.h"

#include <algorithm>
#include <chrono>

#include "core/log.h"
#include "engine/data/dataset.h"
#include "engine/training/placement.h"
#include "kernels/devices/devices.h"

namespace quaver {
namespace {

// The first step chooses kernels, and the second records the optimizer's graph.
constexpr int64_t kWarmUpSteps = 2;

double flops_per_step(const Config& config, const BatchLayout& layout, int64_t micro_batch) {
  Learner dry(config, layout, Purpose::train, micro_batch, make_dry_device());
  double flops = 0;
  for (const OpProfile& op : dry.profile(blank_batch(layout, micro_batch))) flops += op.cost.flops;
  return flops * static_cast<double>(config.train.batch) / static_cast<double>(micro_batch);
}

}  // namespace

BenchmarkResult run_benchmark(Config config, int64_t steps, bool profile, const World& world) {
  config = fit_to_ranks(std::move(config), world.size());
  const std::unique_ptr<Dataset> data = random_dataset(config);
  const BatchLayout& layout = data->layout();
  const auto [learner, plan] = place_learner(config, layout, Purpose::train, world);
  learner->initialize();
  const int64_t warm_up = kWarmUpSteps + learner->measuring_updates();

  const int64_t samples = config.train.batch;
  const World& sharers = learner->mesh().data;
  const auto share_of = [&, share = samples / sharers.size()](int64_t step) {
    return data->training(step * samples + sharers.rank() * share, share);
  };
  std::vector<double> seconds;
  StepState state;
  for (int64_t step = 0; step < warm_up + steps; ++step) {
    const Batch batch = share_of(step);
    const auto start = std::chrono::steady_clock::now();
    state = learner->train(batch);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (step >= warm_up) seconds.push_back(elapsed.count());
    log::progress(fmt::format("step {}/{}  {:.1f} ms", step + 1, warm_up + steps, 1e3 * elapsed.count()));
  }
  std::sort(seconds.begin(), seconds.end());
  const double median = (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;

  return {.device = learner->device().name(),
          .plan = plan,
          .seconds_per_step = median,
          .tokens_per_s = static_cast<double>(samples * (layout.sequence + layout.target_sequence)) / median,
          .tflops = flops_per_step(config, layout, plan.micro_batch) / median / 1e12,
          .peak_bytes = learner->device().memory().used,
          .loss = state.loss,
          .skipped_steps = state.step - state.updates,
          .profile = profile ? learner->profile(share_of(state.step)) : std::vector<OpProfile>{}};
}

}  // namespace quaver
