#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/choice/gpu_models.h"

namespace quaver {

// The GPU code that a build holds; see QUAVER_GPUS in cmake/cuda.cmake.
struct GpuCode {
  std::vector<int> machine_code;  // by compute capability
  bool ptx = false;               // of compute capability 8.9, which the driver compiles for later cards
  bool hopper_kernels = false;

  bool runs_on(int capability) const;
  // "8.0, 9.0 and later cards"
  std::string describe() const;
};

// A GPU as its driver reports it.
struct FoundGpu {
  std::string name;
  int capability = 0;
  int multiprocessors = 0;
  int64_t bytes = 0;
};

// Why that code cannot use the GPU, and what to do about it; or nothing.
std::optional<std::string> gpu_obstacle(const FoundGpu& gpu, const GpuCode& code,
                                        const GpuModel* imitated = nullptr);
// The rules by which it runs there, if nothing stands in the way.
Card rules_of(const FoundGpu& gpu, const GpuCode& code, const GpuModel* imitated = nullptr);

}  // namespace quaver
