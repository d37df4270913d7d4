#pragma once

#include <optional>
#include <string>

#include "engine/training/learner.h"
#include "engine/training/parameter_report.h"
#include "kernels/choice/gpu_models.h"

namespace quaver {

// What a run takes of one rank's device, found by running its steps on the dry device.
struct MemoryPlan {
  int64_t parameters = 0;
  int64_t trainable_parameters = 0;
  int64_t micro_batch = 0;
  bool gpu = false;

  int64_t weight_bytes = 0;  // the masters, and the copies that ops read
  int64_t gradient_bytes = 0;
  int64_t optimizer_bytes = 0;
  int64_t activation_bytes = 0;  // the rest of the arena at its fullest
  int64_t runtime_bytes = 0;     // outside the arena: the driver, libraries and their workspaces
  int64_t nccl_bytes = 0;        // of those
  int64_t checkpoint_bytes = 0;
  Traffic sent_bytes{};    // in one step
  ParameterReport report;  // for training only

  int64_t arena_bytes() const { return weight_bytes + gradient_bytes + optimizer_bytes + activation_bytes; }
  int64_t peak_bytes() const { return arena_bytes() + runtime_bytes; }
};

// The device that a plan is for.
struct MemoryLimit {
  std::string device;
  int64_t bytes = 0;
  bool gpu = false;
  Card card = kHopper;
  std::optional<int64_t> nccl_bytes;  // what it has taken, once the ranks are connected
};

// Does everything that a real run does, so that the peak of a dry device's arena covers it.
void rehearse(Learner& learner, Purpose purpose);

MemoryLimit memory_limit_of(const Device& device, bool gpu);
// For planning where there is no GPU.
MemoryLimit memory_limit_of(const GpuModel& model);
MemoryLimit h100_memory_limit();

// At the config's micro-batch, or if that is auto, the largest that fits (1 if none does).
MemoryPlan plan_memory(const Config& config, const BatchLayout& layout, Purpose purpose,
                       const MemoryLimit& limit, const World& world = {});

// At the config's micro-batch. It is quicker than a plan.
bool fits_in_memory(const Config& config, const BatchLayout& layout, Purpose purpose,
                    const MemoryLimit& limit, const World& world);

// "weights 1.2 GiB, gradients ..."
std::string describe_parts(const MemoryPlan& plan);

}  // namespace quaver
