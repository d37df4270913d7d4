#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "engine/config/config.h"
#include "engine/report/records.h"
#include "layers/models/batch.h"

namespace quaver {

// The operations of the matrix products in the forward and backward pass of a token of `samples`, attention's
// included. Those that padding, recompute and the optimizer add are left out.
double flops_per_token(Config config, const BatchLayout& layout, const Batch& samples);

// The operations a second that the maker gives for dense products on the card of this name, if it is known.
std::optional<double> dense_peak(std::string_view device, bool fp8);

// The clock of a run, which counts only training.
class Pace {
 public:
  // `peak_tokens_per_s` is the speed at which the model would use all of its cards' dense peak.
  Pace(double elapsed_s, std::optional<double> peak_tokens_per_s)
      : elapsed_s_(elapsed_s), peak_tokens_per_s_(peak_tokens_per_s) {}

  // Leaves out the time since the last step.
  void skip_pause() { mark_ = Clock::now(); }
  // Fills in the times of a step that has just ended. `metrics` has its totals.
  void time_step(int64_t samples, int64_t tokens, StepMetrics& metrics);
  std::string progress_line(const StepMetrics& metrics, int64_t steps, int64_t samples_left) const;

 private:
  using Clock = std::chrono::steady_clock;

  double elapsed_s_;
  std::optional<double> peak_tokens_per_s_;
  Clock::time_point mark_ = Clock::now();
  int64_t steps_timed_ = 0;
  // Running means over steps.
  double usual_seconds_ = 0;
  double usual_samples_ = 0;
  double usual_tokens_ = 0;
};

}  // namespace quaver
