#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/choice/gpu_survey.h"

namespace quaver::smoke {

// What `quaver doctor` makes of a machine. Each line gives a cause and what to do about it.
struct Diagnosis {
  std::vector<std::string> problems;  // they keep a run from a GPU
  std::vector<std::string> notes;
};

// `sign` is sign_of_gpu's. With neither that nor a GPU, the machine is meant to use its CPU.
Diagnosis diagnose(const GpuSurvey& survey, const std::optional<std::string>& sign,
                   const std::optional<std::string>& nccl_obstacle, const GpuModel* imitated = nullptr);

// "13.1" for CUDA's 13010, and "9.18.1" for a library's 91801.
std::string cuda_version_text(int version);
std::string library_version_text(int version);

}  // namespace quaver::smoke
