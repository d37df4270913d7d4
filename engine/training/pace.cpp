#include "engine/training/pace.h"

#include <fmt/format.h>

#include <utility>

#include "core/units.h"
#include "engine/training/learner.h"
#include "kernels/choice/gpu_models.h"
#include "kernels/devices/devices.h"

namespace quaver {

double flops_per_token(Config config, const BatchLayout& layout, const Batch& samples) {
  config.train.recompute = Recompute::none;
  config.fp8.calibrate = false;
  // Most steps of such a run do less work, so its mfu is that of the model, not of the card.
  config.train.sampled_vocab = 0;
  config.train.keep_padding = false;
  config.model.layer.attention_dropout = 0;
  // The CPU lays any samples end to end, and they nearly fill a pass of this size.
  const int64_t tokens = samples.unpadded_tokens();
  const int64_t full_samples = ceil_div(tokens, layout.sequence + layout.target_sequence);
  Learner dry(config, layout, Purpose::train, layout.ragged ? full_samples : 1,
              make_dry_device({.cpu = true}));
  double flops = 0;
  for (const OpProfile& op : dry.device().profile([&] { dry.accumulate(samples); })) flops += op.cost.flops;
  return flops / static_cast<double>(tokens);
}

std::optional<double> dense_peak(std::string_view device, bool fp8) {
  const GpuModel* model = gpu_by_name(device);
  return model != nullptr ? std::optional(model->peak_flops(fp8)) : std::nullopt;
}

void Pace::time_step(int64_t samples, int64_t tokens, StepMetrics& metrics) {
  const Clock::time_point start = std::exchange(mark_, Clock::now());
  const double seconds = std::chrono::duration<double>(mark_ - start).count();
  const double speed = static_cast<double>(tokens) / seconds;
  metrics.tokens_per_s = static_cast<float>(speed);
  metrics.totals->elapsed_s = elapsed_s_ += seconds;
  if (peak_tokens_per_s_) metrics.mfu = static_cast<float>(speed / *peak_tokens_per_s_);

  // The first steps choose kernels and record graphs, so they say nothing of the pace.
  const double weight = ++steps_timed_ <= 3 ? 1 : 0.1;
  usual_seconds_ += weight * (seconds - usual_seconds_);
  usual_samples_ += weight * (static_cast<double>(samples) - usual_samples_);
  usual_tokens_ += weight * (static_cast<double>(tokens) - usual_tokens_);
}

std::string Pace::progress_line(const StepMetrics& metrics, int64_t steps, int64_t samples_left) const {
  const double speed = usual_tokens_ / usual_seconds_;
  return fmt::format(
      "step {}/{}  loss {:.4f}  lr {:.2e}  {} tokens/s  {} left  epoch {:.2f}  {} tokens in {}{}",
      metrics.step, steps, metrics.loss, metrics.lr, format_count(speed),
      format_duration(usual_seconds_ / usual_samples_ * static_cast<double>(samples_left)),
      metrics.totals->epoch, format_count(static_cast<double>(metrics.totals->tokens)),
      format_duration(elapsed_s_),
      peak_tokens_per_s_ ? fmt::format("  mfu {:.0f}%", 100 * speed / *peak_tokens_per_s_) : "");
}

}  // namespace quaver
