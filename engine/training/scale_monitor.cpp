#include "engine/training/scale_monitor.h"

#include <algorithm>

#include "core/log.h"

namespace quaver {

void ScaleMonitor::observe(int64_t step) {
  if (!scales_.delayed()) return;
  slots_ = device_.fetch<ScaleSlot>(scales_.slots());
  const auto worst =
      std::max_element(slots_.begin(), slots_.end(),
                       [](const ScaleSlot& a, const ScaleSlot& b) { return a.range_used < b.range_used; });
  // After a report the log stays quiet for a while, unless things get worse.
  constexpr int64_t kQuietSteps = 100;
  const float threshold =
      step - last_report_ < kQuietSteps ? std::max(kReportedExcess, 2 * last_excess_) : kReportedExcess;
  if (worst->range_used <= threshold || !is_finite(worst->range_used)) return;
  const auto others = std::count_if(slots_.begin(), slots_.end(),
                                    [](const ScaleSlot& slot) { return slot.range_used > kReportedExcess; }) -
                      1;
  log::warn("step {}: {} clipped, its largest value being {:.3g} times its FP8 range{}", step,
            scales_.names()[worst - slots_.begin()], worst->range_used,
            others > 0 ? fmt::format("; {} more tensors clipped too", others) : "");
  last_report_ = step;
  last_excess_ = worst->range_used;
}

std::vector<ScaleHealth> ScaleMonitor::health() const {
  std::vector<ScaleHealth> health;
  health.reserve(slots_.size());
  for (std::size_t id = 0; id < slots_.size(); ++id) {
    health.push_back({scales_.names()[id], slots_[id].scale, slots_[id].range_used});
  }
  return health;
}

}  // namespace quaver
