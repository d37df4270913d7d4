#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/choice/gpu_code.h"

namespace quaver {

// What CUDA says of a machine, and what the build brings to it. A version of 0 is none.
struct GpuSurvey {
  std::optional<GpuCode> code;  // absent in a build with no CUDA backend
  int driver = 0;               // the newest CUDA that it supports, as 13010 for 13.1
  int runtime = 0;              // likewise
  int cublas = 0;               // 130102 for 13.1.2
  int cudnn = 0;                // 91801 for 9.18.1
  std::string error;            // why CUDA lists no GPU, if it says
  std::vector<FoundGpu> gpus;   // the visible ones
};

// The ranks of a host take its visible GPUs in turn. Why this rank's cannot be used, or nothing if it can.
std::optional<std::string> survey_obstacle(const GpuSurvey& survey, int local_rank,
                                           const GpuModel* imitated = nullptr);

}  // namespace quaver
