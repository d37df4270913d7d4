#include "engine/training/benchmark.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "core/log.h"
#include "engine/data/dataset.h"
#include "engine/training/device_fit.h"
#include "engine/training/placement.h"
#include "engine/training/slow_paths.h"
#include "kernels/devices/devices.h"

namespace quaver {
namespace {

double flops_per_token(const Config& config, Learner& real, const Batch& batch) {
  auto device = make_dry_device(real.device().options());
  Learner dry(config, real.layout(), Purpose::train, real.micro_batch(), std::move(device));
  double flops = 0;
  for (const OpProfile& op : dry.profile(batch)) flops += op.cost.flops;
  return flops / static_cast<double>(batch.unpadded_tokens());
}

}  // namespace

BenchmarkResult run_benchmark(Config config, const BenchmarkOptions& options, const World& world) {
  const int64_t steps = options.steps;
  config = fit_to_ranks(fit_to_device(std::move(config), world), world.size());
  const std::unique_ptr<Dataset> data = options.own_data ? open_dataset(config) : random_dataset(config);
  const BatchLayout& layout = data->layout();
  const auto [learner, plan] = place_learner(config, layout, Purpose::train, world, options.links);
  learner->initialize();
  const int64_t warm_up = kWarmUpSteps + learner->measuring_updates();

  const int64_t samples = config.train.batch;
  const World& sharers = learner->mesh().data;
  const auto share_of = [&, share = samples / sharers.size()](int64_t step) {
    return data->training(step * samples + sharers.rank() * share, share);
  };
  std::vector<double> seconds;
  int64_t tokens = 0;
  StepState state;
  for (int64_t step = 0; step < warm_up + steps; ++step) {
    const Batch batch = share_of(step);
    const bool timed = step >= warm_up;
    std::chrono::duration<double> elapsed{};
    // Flat passes of a new size need a warm-up of their own, so such a step is taken again.
    for (int64_t cold = 1; cold > 0;) {
      const int64_t before = learner->cold_passes();
      const auto start = std::chrono::steady_clock::now();
      state = learner->train(batch);
      elapsed = std::chrono::steady_clock::now() - start;
      cold = timed ? world.sum(learner->cold_passes() - before, "the step to end") : 0;
    }
    if (timed) {
      seconds.push_back(elapsed.count());
      tokens += sharers.sum(batch.unpadded_tokens(), "the step to end");
    }
    log::progress(fmt::format("step {}/{}  {:.1f} ms", step + 1, warm_up + steps, 1e3 * elapsed.count()));
  }
  std::sort(seconds.begin(), seconds.end());
  const double median = (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;
  // The steps of real data differ in size, so that no one of them is typical.
  const double total = options.own_data ? std::accumulate(seconds.begin(), seconds.end(), 0.0)
                                        : median * static_cast<double>(steps);
  const double tokens_per_s = static_cast<double>(tokens) / total;

  return {.device = learner->device().name(),
          .plan = plan,
          .seconds_per_step = median,
          .tokens_per_s = tokens_per_s,
          .tflops = flops_per_token(config, *learner, share_of(0)) * tokens_per_s / 1e12,
          .peak_bytes = learner->device().memory().used,
          .loss = state.loss,
          .skipped_steps = state.step - state.updates,
          .slow_paths = plan.gpu ? find_slow_paths(config, layout, plan.micro_batch, world,
                                                   learner->device().options().card)
                                 : std::vector<SlowPath>{},
          .profile = options.profile ? learner->profile(share_of(state.step)) : std::vector<OpProfile>{}};
}

}  // namespace quaver
