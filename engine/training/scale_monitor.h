#pragma once

#include <vector>

#include "engine/report/records.h"
#include "fp8/scale_table.h"

namespace quaver {

// Watches the delayed scales after each step, and names in the log the tensors that clip.
class ScaleMonitor {
 public:
  // Any new maximum clips a little, by design. Only a tensor this far beyond its range is reported.
  static constexpr float kReportedExcess = 4;

  ScaleMonitor(Device& device, const ScaleTable& scales) : device_(device), scales_(scales) {}

  void observe(int64_t step);
  // As of the last step observed. Empty unless the scaling is delayed.
  std::vector<ScaleHealth> health() const;

 private:
  Device& device_;
  const ScaleTable& scales_;
  std::vector<ScaleSlot> slots_;
  int64_t last_report_ = 0;
  float last_excess_ = 0;
};

}  // namespace quaver
