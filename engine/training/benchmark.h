#pragma once

#include <optional>

#include "distributed/link_model.h"
#include "engine/training/memory_plan.h"

namespace quaver {

// The first step chooses kernels, and the second records the optimizer's graph. A pass that gathers the last
// step's weights comes to both a step later. One rank takes as many, so that every layout ends at one loss.
constexpr int64_t kWarmUpSteps = 3;

struct BenchmarkOptions {
  int64_t steps = 10;
  bool profile = false;
  bool own_data = false;
  std::optional<LinkModel> links;  // if the world is only projected: its collectives take what these say
};

struct BenchmarkResult {
  std::string device;
  MemoryPlan plan;
  double seconds_per_step = 0;  // the median
  double tokens_per_s = 0;
  double tflops = 0;  // of the matrix products that a step runs, attention's included
  int64_t peak_bytes = 0;
  float loss = 0;
  int64_t skipped_steps = 0;
  std::vector<SlowPath> slow_paths;  // on a GPU
  std::vector<OpProfile> profile;    // of one more step, if asked for
};

// Times whole optimizer steps on fresh weights, after a warm-up: on random tokens, or with `own_data` on the
// config's, whose padding does not count. Tokens and TFLOP/s are those of all ranks together, and the rest is
// this rank's.
BenchmarkResult run_benchmark(Config config, const BenchmarkOptions& options, const World& world);

}  // namespace quaver
