#include "kernels/cuda/gemm/fastest.h"

#include <algorithm>
#include <numeric>

namespace quaver::cuda {

// Under load the GPU's clock drifts with its power draw, so candidates take turns, and their times add
// up over the rounds. After each round those that are clearly behind drop out.
std::size_t fastest(cudaStream_t stream, const std::vector<std::function<void()>>& candidates) {
  constexpr int kRunsPerTurn = 3;
  std::vector<std::size_t> running(candidates.size());
  std::iota(running.begin(), running.end(), 0);
  std::vector<double> seconds(candidates.size());
  for (const auto& candidate : candidates) candidate();  // loads its kernel
  for (const double lag : {1.25, 1.1, 1.05, 1.05, 1.0}) {
    if (running.size() == 1) break;
    std::vector<Event> marks = {record_event(stream)};
    for (const std::size_t index : running) {
      for (int run = 0; run < kRunsPerTurn; ++run) candidates[index]();
      marks.push_back(record_event(stream));
    }
    for (std::size_t i = 0; i < running.size(); ++i)
      seconds[running[i]] += seconds_between(marks[i], marks[i + 1]);
    std::sort(running.begin(), running.end(),
              [&](std::size_t a, std::size_t b) { return seconds[a] > seconds[b]; });
    const double best = seconds[running.back()];
    std::erase_if(running, [&](std::size_t index) { return seconds[index] > lag * best; });
  }
  return running.back();
}

}  // namespace quaver::cuda
