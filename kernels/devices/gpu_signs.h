#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "kernels/choice/gpu_survey.h"

namespace quaver {

// It makes no context on any GPU. The libraries' versions are left out unless asked for.
GpuSurvey survey_gpus(bool with_libraries = false);

// What shows, without CUDA, that this process is meant to have an NVIDIA GPU. There is no sign where
// CUDA_VISIBLE_DEVICES hides all of them, or where a container or a job was given none of its host's.
std::optional<std::string> sign_of_gpu(const std::filesystem::path& root = "/");

}  // namespace quaver
