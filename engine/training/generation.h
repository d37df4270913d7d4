#pragma once

#include <functional>
#include <span>
#include <string>

#include "engine/storage/checkpoint.h"

namespace quaver {

struct SamplingOptions {
  int64_t max_tokens = 200;
  double temperature = 1;  // 0 is greedy
  int64_t top_k = 0;       // 0 is off
  double top_p = 1;
  uint64_t seed = 1;
};

// Picks a token from its logits, given a uniform `draw` in [0, 1).
int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double draw);

// Passes a decoder's prompt and then its continuation to `write`, piece by piece. `overrides` are
// those of load_config.
void generate(const Checkpoint& checkpoint, const std::vector<std::string>& overrides,
              const std::string& prompt, const SamplingOptions& options,
              const std::function<void(std::string_view)>& write);

}  // namespace quaver
