#pragma once

#include <string>
#include <vector>

#include "kernels/device.h"

// One small GEMM and attention of each kind, against the CPU. Which kernels cuBLASLt and cuDNN have for a
// card can only be found out on that card.
namespace quaver::smoke {

constexpr int64_t kProbeArenaBytes = 64 << 20;

struct ProbeResult {
  std::string name;
  std::string kernels;  // that the card's rules choose, for an op that has several
  double error = 0;     // the largest |result - reference| / |reference| of its outputs
  double tolerance = 0;
  std::string failure;  // what the device said, if it could not run the op

  bool passed() const { return failure.empty() && error <= tolerance; }
};

// It leaves out the kinds that the device's card lacks. The device needs an arena of kProbeArenaBytes.
std::vector<ProbeResult> run_probes(Device& device);

}  // namespace quaver::smoke
